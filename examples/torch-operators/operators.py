from torch import Tensor
from torch.nn import functional


def rms_norm(x: Tensor, w: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, w.shape, w, eps)


def add_rms_norm(x: Tensor, residual: Tensor, w: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    residual += x
    return rms_norm(residual, w, eps), residual


def layer_norm(x: Tensor, w: Tensor, b: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, w.shape, w, b, eps)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def gelu(x: Tensor, form: str) -> Tensor:
    return functional.gelu(x, approximate="tanh" if form == "tanh" else "none")


def row_sum(x: Tensor) -> Tensor:
    return x.sum(-1)


def variance(x: Tensor) -> Tensor:
    return x.var(-1, correction=0)


def running_sum(x: Tensor) -> Tensor:
    return x.cumsum(-1)
