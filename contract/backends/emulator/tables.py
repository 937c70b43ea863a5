"""The results of an H100's special-function unit, recorded for every input of one or two binades."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .llvm.values import S64, U8, U32, Value

ENTRIES = {"ex2": 1 << 23, "rcp": 1 << 23, "rsqrt": 1 << 24}
_FALLING = {"rcp", "rsqrt"}
_RUN_BITS = 6  # neighbours differ by at most 3, so a byte spans a run of 64


@cache
def load_table(name: str) -> NDArray[np.uint8]:
    """A byte for each entry, giving its distance from the start of its run; then the 32-bit start of each run."""
    with np.load(Path(__file__).parent / "data" / "h100_approx_tables.npz") as recorded:
        first, steps = int(recorded[f"{name}_first"]), recorded[f"{name}_step"]
    distances = np.abs(steps).view(np.uint8).reshape(-1, 1 << _RUN_BITS).cumsum(axis=1, dtype=np.uint8)
    travelled = distances[:, -1].cumsum(dtype=np.int64) - distances[:, -1]
    starts = first - travelled if name in _FALLING else first + travelled
    return np.concatenate([distances.ravel(), starts.astype(np.uint32).view(np.uint8)])


def look_up(name: str, table: Value, index: Value) -> Value:
    """The result's bits for the input 1.0 plus `index` steps. The index wraps."""
    code = index.code
    index = (index & (ENTRIES[name] - 1)).to(S64)
    start = code.load(U32, table, (index >> _RUN_BITS) * 4 + ENTRIES[name])
    distance = code.load(U8, table, index).to(U32)
    return start - distance if name in _FALLING else start + distance
