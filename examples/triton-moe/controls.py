"""Planted bugs. A kernel with `arrays` has no source to replace text in, so each control is another launcher."""

from routed_matmul import TILE, launch
from torch import Tensor


def drop_the_partial_k_tile(x: Tensor, w: Tensor, ids: Tensor, y: Tensor, skip: int, k: int) -> None:
    whole_tiles = x.clone()
    whole_tiles[:, k // TILE * TILE :] = 0
    launch(whole_tiles, w, ids, y, skip)


def ignore_skip(x: Tensor, w: Tensor, ids: Tensor, y: Tensor) -> None:
    launch(x, w, ids, y, skip=-1)
