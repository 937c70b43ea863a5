"""The results of Hopper's special-function unit, recorded for every input of the range that determines the rest."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .llvm.values import S64, U32, Value

RECORDED = Path(__file__).parent / "data" / "h100_approx_tables.npz"

# tanh is its argument below 2^-8, and 1 from 8 on. In each binade between, it ignores this many low bits.
TANH_FIRST_BINADE = -8
TANH_IGNORED_BITS = (6, 6, 6, 5, 5, 4, 4, 4, 3, 2, 3)

ENTRIES = {
    "ex2": 1 << 23,  # from 1 to 2
    "rcp": 1 << 23,
    "rsqrt": 1 << 24,  # from 1 to 4
    "sqrt": 1 << 24,
    "lg2": 1 << 24,  # from 0.5 to 2
    "sin": 1 << 23,  # a quarter turn
    "tanh": sum(1 << 23 - ignored for ignored in TANH_IGNORED_BITS),
    "rcp_f64": 1 << 20,  # the high words of the argument and the result
    "rsqrt_f64": 1 << 21,
    **dict.fromkeys(("ex2_f16", "ex2_bf16", "tanh_f16", "tanh_bf16"), 1 << 16),
}


@cache
def load_table(name: str) -> NDArray[np.uint32]:
    """The file holds the differences between neighbours, which compress well."""
    with np.load(RECORDED) as recorded:
        table = recorded[f"{name}_step"].astype(np.uint32)
        table[:1] += recorded[f"{name}_first"]
    if len(table) != ENTRIES[name]:
        raise RuntimeError(f"{RECORDED} is damaged; reinstall Kernelgate")
    return table.cumsum(out=table)


def look_up(name: str, table: Value, index: Value) -> Value:
    """The index wraps."""
    return index.code.load(U32, table, (index.unsigned.to(U32) % ENTRIES[name]).to(S64) * 4)
