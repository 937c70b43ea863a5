import math

import numpy as np

from contract import erf, rounded, sigmoid

Values = np.ndarray


def rms_norm(x: Values, w: Values, eps: float) -> Values:
    return x * w / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def add_rms_norm(x: Values, residual: Values, w: Values, eps: float) -> tuple[Values, Values]:
    total = rounded(residual + x, "bf16")
    return rms_norm(total, w, eps), total


def layer_norm(x: Values, w: Values, b: Values, eps: float) -> Values:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * w + b


def softmax(x: Values) -> Values:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def log_softmax(x: Values) -> Values:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def silu(x: Values) -> Values:
    return x * sigmoid(x)


def swiglu(gate: Values, up: Values) -> Values:
    """Two operators, so the first one's result is rounded."""
    return rounded(silu(gate), "bf16") * up


def gelu(x: Values, form: str) -> Values:
    if form == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def row_sum(x: Values) -> Values:
    return x.sum(-1)


def variance(x: Values) -> Values:
    return x.var(-1)


def running_sum(x: Values) -> Values:
    return x.cumsum(-1)
