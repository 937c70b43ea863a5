import torch


def launch(x: torch.Tensor, w: torch.Tensor, ids: torch.Tensor, y: torch.Tensor, slots: int, experts: int) -> None:
    assert x.is_cuda, "this contract is about the CUDA operator"
    sorted_ids, order = ids.flatten().sort(stable=True)
    ends = torch.searchsorted(sorted_ids, torch.arange(experts, dtype=ids.dtype, device=ids.device), right=True)
    y.flatten(0, 1)[order] = torch._grouped_mm(x[order // slots], w.mT, offs=ends.int())
