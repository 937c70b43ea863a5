import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention


def launch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, queries: int, context: int, backend: str) -> torch.Tensor:
    # The queries are the context's last tokens. `is_causal` would make them its first.
    mask = causal_lower_right(queries, context) if queries > 1 else None
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return scaled_dot_product_attention(*(each.transpose(1, 2) for each in (q, k, v)), mask).transpose(1, 2)
