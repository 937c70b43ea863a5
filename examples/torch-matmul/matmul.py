"""`x @ w.T` under each setting of PyTorch's switch for bf16 reductions."""

import torch


def with_defaults(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return _matmul(x, w, "cublas", reduce_in_bf16=True, split_k=True)


def with_fp32_reduction(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return _matmul(x, w, "cublas", reduce_in_bf16=False, split_k=True)


def without_split_k(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return _matmul(x, w, "cublaslt", reduce_in_bf16=False, split_k=False)


def _matmul(x: torch.Tensor, w: torch.Tensor, blas: str, *, reduce_in_bf16: bool, split_k: bool) -> torch.Tensor:
    assert x.is_cuda, "this contract is about cuBLAS"
    # The switches are global, and one worker runs several kernels, so every call sets them.
    torch.backends.cuda.preferred_blas_library(blas)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = (reduce_in_bf16, split_k)
    return x @ w.T
