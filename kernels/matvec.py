"""Launches the mat-vecs on GGUF weights."""

from grids import MAX_GRID_Z, cdiv

from contract import Module, Tensor

ROW_LANES, BLOCK_ROWS = 8, 4  # as in gguf_blocks.cuh
GLU_CODES = {"none": -1, "swiglu": 0, "geglu": 1, "clamped": 2}


def routed(
    module: Module, x: Tensor, w: Tensor, ids: Tensor, y: Tensor, rows: int, slots: int, n: int, k: int, block: str
) -> None:
    pairs = rows * slots
    for first in range(0, pairs, MAX_GRID_Z):
        module.launch(
            f"routed_matvec<{block}>",
            grid=(cdiv(n, BLOCK_ROWS), 1, min(MAX_GRID_Z, pairs - first)),
            block=(ROW_LANES, BLOCK_ROWS),
            args=(x, w, ids, y, n, k, slots, first),
        )


def mxfp4(
    module: Module, x: Tensor, w: Tensor, bias: Tensor, gate: Tensor, gate_bias: Tensor, y: Tensor,
    rows: int, n: int, k: int, use_bias: bool, glu: str, use_gate_bias: bool,
    ids: Tensor | None = None, slots: int = 1,
) -> None:  # fmt: skip
    fusion = (bias if use_bias else None, gate if glu != "none" else None, gate_bias if use_gate_bias else None)
    # The dedicated kernel only multiplies. It has no argument for a fusion, so it could not refuse one.
    if ids is not None and all(part is None for part in fusion):
        routed(module, x, w, ids, y, rows, slots, n, k, block="Mxfp4")
    else:
        module.launch(
            "fused_matvec<Mxfp4>",
            grid=(rows * slots, cdiv(n, BLOCK_ROWS)),
            block=(ROW_LANES, BLOCK_ROWS),
            args=(x, w, *fusion, ids, y, n, k, slots, GLU_CODES[glu]),
        )
