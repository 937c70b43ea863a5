"""Planted bugs: launchers that send a fusion to the kernel that only multiplies. Every launch succeeds."""

from contract import Module, Tensor

BLOCK = (8, 4)


def _dedicated(module: Module, x: Tensor, w: Tensor, ids: Tensor, y: Tensor) -> None:
    rows, slots, n = y.shape
    for first in range(0, rows * slots, 65_535):
        grid = ((n + 3) // 4, 1, min(65_535, rows * slots - first))
        module.launch("routed_matvec<Mxfp4>", grid=grid, block=BLOCK, args=(x, w, ids, y, n, x.shape[1], slots, first))


def whenever_routed(module: Module, x: Tensor, w: Tensor, ids: Tensor, y: Tensor) -> None:
    _dedicated(module, x, w, ids, y)


def whenever_ungated(
    module: Module, x: Tensor, w: Tensor, bias: Tensor, gate: Tensor, gate_bias: Tensor, ids: Tensor, y: Tensor,
    rows: int, slots: int, n: int, k: int, use_bias: bool, glu: str, use_gate_bias: bool,
) -> None:  # fmt: skip
    """Forgets that a bias alone is a fusion too."""
    if glu == "none":
        _dedicated(module, x, w, ids, y)
        return
    fusion = (bias if use_bias else None, gate, gate_bias if use_gate_bias else None)
    args = (x, w, *fusion, ids, y, n, k, slots, ("swiglu", "geglu", "clamped").index(glu))
    module.launch("fused_matvec<Mxfp4>", grid=(rows * slots, (n + 3) // 4), block=BLOCK, args=args)
