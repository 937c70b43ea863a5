import numpy as np

from contract import Module, Refused, Tensor


def stage(module: Module, w: Tensor, staged: Tensor, n: int) -> None:
    module.launch("stage", grid=1, block=4, args=(w, staged, n))


def scale(module: Module, x: Tensor, staged, bias, y, rows, n, x_stride, gain, use_bias, used) -> None:
    if x.alignment < 16 or x.buffer == y.buffer:
        raise Refused("x must be aligned, and apart from y")
    assert x.shape == y.shape == (rows, n)
    sizes = (np.int64(x_stride), n, float(gain))
    for first in range(0, rows, 1000):
        part = slice(first, first + 1000)
        args = (x[part], staged, bias if use_bias else None, y[part], sizes, max(used - first, 0))
        module.launch("ops::scale<4>", grid=(x[part].shape[0], 1, 1), block=4, args=args, shared=16)
