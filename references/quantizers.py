"""Activation quantizers. A block format is judged field by field."""

import numpy as np
from contract.references.arrays import Floats, Values


def q8_1(x: Values) -> dict[str, Values]:
    """q comes from the fp32 scale, before it is rounded to fp16. Halves round away from zero."""
    blocks = x.reshape(*x.shape[:-1], -1, 32)
    d = np.abs(blocks).max(-1, keepdims=True) / 127
    ratio = np.where(d > 0, blocks / d, 0)
    q = np.sign(ratio) * np.floor(np.abs(ratio) + 0.5)
    return {"d": d[..., 0], "s": d[..., 0] * q.sum(-1), "q": q.reshape(x.shape)}


def divides_in_fp32(x: Floats, y: Values) -> None:
    """The very codes of two IEEE divisions. Intervals must allow any division its error, and a subnormal to vanish."""
    blocks = x.astype(np.float32).reshape(-1, 32)
    d = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    ratio = np.where(d > 0, blocks / d, 0).astype(np.float64)
    wanted = np.trunc(ratio + np.copysign(0.5, ratio))
    # A subnormal d is so coarse that a ratio can pass 127, and then no code is right.
    wrong = (y.q.reshape(blocks.shape) != wanted) & (np.abs(wanted) <= 127) & np.isfinite(d)
    assert not wrong.any(), f"{blocks[wrong][0]} should have the code {wanted[wrong][0]:g}; {wrong.sum()} are wrong"


def halves(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Blocks of 32 whose Q8_1 scale is exactly 1, with the other 31 values midway between two codes."""
    values = rng.integers(-127, 127, shape) + 0.5
    values[..., ::32] = 127
    return values


def halves_round_away_from_zero(x: Floats, y: Floats) -> None:
    """For `halves`. Intervals allow a division its error, so on their own they accept either neighbour."""
    wrong = y != np.sign(x) * np.ceil(np.abs(x))
    assert not wrong.any(), f"{x[wrong][0]} became {y[wrong][0]}, and {wrong.mean():.1%} of the values are wrong"
