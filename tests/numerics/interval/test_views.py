"""Assignment reaches the arrays that share the elements, exactly where it does in NumPy."""

import numpy as np
import pytest

from contract.numerics import UnsupportedOperation

from ..tools import ends, interval

VIEWS = {
    "slice": lambda x: x[:, 1:],
    "reshape": lambda x: x.reshape(6, 4),
    "ravel": np.ravel,
    "squeeze": lambda x: x[:1].squeeze(),
    "T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "transpose": lambda x: x.transpose(1, 2, 0),
    "moveaxis": lambda x: np.moveaxis(x, 0, -1),
    "expand_dims": lambda x: np.expand_dims(x, 1),
    "flip": lambda x: np.flip(x, 1),
    "atleast_2d": lambda x: np.atleast_2d(x[0, 1]),
    "split": lambda x: np.split(x, 2, -1)[1],
    "chain": lambda x: x[..., :2].reshape(6, 2).T[::-1],
}
COPIES = {
    "copy": lambda x: x.copy(),
    "flatten": lambda x: x.flatten(),
    "reshape of a transpose": lambda x: x.T.reshape(-1),
    "slice of such a reshape": lambda x: x.T.reshape(-1)[2:],
    "ravel of a stride": lambda x: x[..., ::2].ravel(),
    "take": lambda x: x.take(1, 0),
    "index array": lambda x: x[[1, 0]],
    "roll": lambda x: np.roll(x, 0),
}
READ_ONLY = {
    "broadcast_to": lambda x: np.broadcast_to(x, (2, *x.shape)),
    "diagonal": np.diagonal,
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, axis=1),
}


def assert_as_numpy(steps):
    values = np.arange(24.0).reshape(2, 3, 4)
    for got, wanted in zip(steps(interval(values)), steps(values.copy()), strict=True):
        np.testing.assert_allclose(ends(got), [wanted, wanted], atol=1e-5)


@pytest.mark.parametrize("name", VIEWS | COPIES)
def test_a_write_reaches_the_base_and_its_other_views(name):
    def steps(x):
        part, other = (VIEWS | COPIES)[name](x), x.reshape(4, 6).T
        part[..., 0] = -1
        part *= 2
        return x, part, other

    assert_as_numpy(steps)


@pytest.mark.parametrize("name", VIEWS | COPIES | READ_ONLY)
def test_a_view_follows_its_base(name):
    def steps(x):
        part = (VIEWS | COPIES | READ_ONLY)[name](x)
        before = part * 1
        x[:, 1] = -1
        return before, part

    assert_as_numpy(steps)


@pytest.mark.parametrize("name", READ_ONLY)
def test_read_only_views_refuse_a_write(name):
    with pytest.raises(ValueError, match="read-only"):
        READ_ONLY[name](interval(np.ones((3, 3))))[0] = 2


def test_a_long_chain_of_slices_can_be_read():
    x = interval(np.arange(2001.0))
    for _ in range(2000):
        x = x[1:]
    assert ends(x)[0] == 2000


def test_an_update_of_a_plain_view_is_refused():
    pairs = np.zeros(4).reshape(2, 2)
    with pytest.raises(UnsupportedOperation, match="zeros_like"):
        pairs += interval([1.0, 2.0])
