"""y[row, slot] = w[ids[row, slot]] @ x[row], with the (row, slot) pairs grouped by expert into tiles."""

import torch
import triton
import triton.language as tl

TILE = 64


# One binary for every shape. Triton would otherwise compile another whenever a size is 1 or a multiple of 16.
@triton.jit(do_not_specialize=["slots", "experts", "n", "k", "skip"])
def _routed_matmul(x, w, y, order, starts, first_tiles, owners, slots, experts, n, k, skip, TILE: tl.constexpr):
    tile = tl.program_id(0)
    expert = tl.load(owners + tile)  # int64, as `order` is, so that no offset wraps
    if (expert == experts) | (expert == skip):
        return
    lanes = tl.arange(0, TILE)
    places = tl.load(starts + expert) + (tile - tl.load(first_tiles + expert)) * TILE + lanes
    is_pair = places < tl.load(starts + expert + 1)
    pairs = tl.load(order + places, mask=is_pair, other=0)
    columns = tl.program_id(1) * TILE + lanes
    x_rows = x + (pairs // slots * k)[:, None]
    w_rows = w + ((expert * n + columns) * k)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, k, TILE):
        along = first + lanes
        a = tl.load(x_rows + along[None, :], mask=is_pair[:, None] & (along < k)[None, :], other=0.0)
        b = tl.load(w_rows + along[:, None], mask=(columns < n)[None, :] & (along < k)[:, None], other=0.0)
        total = tl.dot(a, b, total)
    tl.store(y + pairs[:, None] * n + columns[None, :], total, mask=is_pair[:, None] & (columns < n)[None, :])


def launch(x: torch.Tensor, w: torch.Tensor, ids: torch.Tensor, y: torch.Tensor, skip: int) -> None:
    experts, n, k = w.shape
    sorted_ids, order = ids.flatten().sort(stable=True)
    starts = torch.searchsorted(sorted_ids, torch.arange(experts + 1, dtype=ids.dtype, device=ids.device))
    tiles = (starts.diff() + TILE - 1) // TILE
    tile_ends = tiles.cumsum(0)
    # The most tiles that any routing needs, so that the host never waits for the count.
    most_tiles = ids.numel() // TILE + experts
    owners = torch.searchsorted(tile_ends, torch.arange(most_tiles, device=ids.device), right=True)
    _routed_matmul[most_tiles, triton.cdiv(n, TILE)](
        x, w, y, order, starts, tile_ends - tiles, owners, ids.shape[1], experts, n, k, skip, TILE
    )
