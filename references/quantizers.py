"""Activation quantizers. A block format is judged field by field."""

import numpy as np
from arrays import Values


def q8_1(x: Values) -> dict[str, Values]:
    """q comes from the fp32 scale, before it is rounded to fp16. Halves round away from zero."""
    blocks = x.reshape(*x.shape[:-1], -1, 32)
    d = np.abs(blocks).max(-1, keepdims=True) / 127
    ratio = np.where(d > 0, blocks / d, 0)
    q = np.sign(ratio) * np.floor(np.abs(ratio) + 0.5)
    return {"d": d[..., 0], "s": d[..., 0] * q.sum(-1), "q": q.reshape(x.shape)}
