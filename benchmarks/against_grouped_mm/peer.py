"""PyTorch's grouped matmul, and a routing whose rows are already sorted by expert."""

from typing import Any

import numpy as np


def grouped_mm(x: Any, w: Any, ends: Any) -> Any:
    import torch

    return torch._grouped_mm(x.flatten(0, 1), w.transpose(1, 2), offs=ends).view(*x.shape[:2], -1)


def sorted_ids(rows: int, slots: int, experts: int) -> np.ndarray:
    return np.repeat(np.arange(experts), _group_sizes(rows * slots, experts)).reshape(rows, slots)


def group_ends(rows: int, slots: int, experts: int) -> np.ndarray:
    return _group_sizes(rows * slots, experts).cumsum()


def _group_sizes(pairs: int, experts: int) -> np.ndarray:
    """As `route` spreads them: one for each expert as far as they reach, and the rest at random."""
    rng = np.random.default_rng(0)  # fixed, because two inputs must agree on it
    first = rng.permutation(experts) < pairs
    return first + rng.multinomial(max(pairs - experts, 0), np.full(experts, 1 / experts))
