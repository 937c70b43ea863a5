"""Launches either form of attention."""

import numpy as np
from grids import cdiv

from contract import Module, Tensor

WARP_ROWS = 16
PREFILL_WARPS = 4


def attend(
    module: Module, q: Tensor, k: Tensor, v: Tensor, o: Tensor, starts: Tensor, kv_lens: Tensor, table: Tensor,
    rows: int, queries: int, kv_heads: int, group: int, d: int, tile: int, split: int,
    window: int = 0, softcap: float = 0, sinks: Tensor | None = None,
    k_scales: Tensor | None = None, v_scales: Tensor | None = None, results: Tensor | None = None,
) -> None:  # fmt: skip
    """Decode serves a batch of single tokens, if it has scratch for the splits' `results`."""
    sizes = map(np.int32, (table.shape[1], kv_heads, group, split, window))
    tensors = (q, o, k, v, k_scales, v_scales, sinks, starts, kv_lens, table)
    call = (*tensors, *sizes, np.float32(d**-0.5), np.float32(softcap))
    instance = f"{'bf16' if k_scales is None else 'e4m3'}, {d}, {tile}"
    if results is None or queries > 1:
        row_blocks = cdiv(queries * group, PREFILL_WARPS * WARP_ROWS)
        entry, grid = f"prefill<{instance}, {PREFILL_WARPS}>", rows * kv_heads * row_blocks
        totals_bytes = PREFILL_WARPS * WARP_ROWS * d * 4
        module.launch(entry, grid=grid, block=32 * PREFILL_WARPS, shared=totals_bytes, args=(call, row_blocks))
    else:
        splits = results.shape[2]
        grid_of_splits, args = (rows * splits * kv_heads, cdiv(group, WARP_ROWS)), (call, results, splits)
        module.launch(f"decode_splits<{instance}>", grid=grid_of_splits, block=32, args=args)
        module.launch(f"merge_splits<{d}>", grid=(rows, kv_heads * group), block=d, args=args)
