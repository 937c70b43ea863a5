"""Launchers that work in any of the three libraries, and their references. The tests copy this into a project."""

import sys

import ml_dtypes

from contract import Refused

kept = {}


def library_of(array):
    return sys.modules[type(array).__module__.partition(".")[0]]


def converted(array, dtype):
    if library_of(array).__name__ == "torch":
        return array.to(getattr(library_of(array), dtype))
    return array.astype(getattr(ml_dtypes, dtype, dtype))


def scale(x, w):
    return x * w


def fills(x, w, y):
    y[...] = x * w


def scale_and_negate(x, w):
    return x * w, -x


def returns_by_name(x, w):
    return {"z": -x, "y": x * w}


def fills_one_and_returns_one(x, w, y):
    y[...] = x * w
    return None, -x


def in_place(x, w):
    x *= w


def scale_and_keep(x, w):
    """Updated in place, `x` is both the first result's home and the second result."""
    return x * w, x


def doubles_w(w, twice):
    twice[...] = w + w


def uses_scratch(x, twice):
    return x * twice / 2


def widens(x):
    return converted(x, "float32")


def narrows(x):
    return converted(x, "bfloat16")


def identity(x):
    return x


def decodes_fp8_block(w, rows, n):
    assert w.shape == (rows, 2, n)
    return converted(w.codes, "float32") * w.scales


def returns_parts(x):
    return {"codes": x.codes, "scales": x.scales}


def decodes_q8_0(x, rows, n):
    xp, blocks = library_of(x), x.reshape(rows, n // 32, 34)
    d, q = (blocks[..., :2] + 0).view(xp.float16), (blocks[..., 2:] + 0).view(xp.int8)
    return (converted(d, "float32") * converted(q, "float32")).reshape(rows, n)


def refuses_one_row(x, w, rows):
    if rows == 1:
        raise Refused("too few rows")
    return x * w


def raises_at_zero_rows(x, w, rows):
    return x * w * (rows / rows)


def squeezes(x, w):
    return (x * w).squeeze()


def writes_its_input(x, w):
    x *= w
    return x


def writes_to_its_first_output(x, w, y):
    kept.setdefault(("y", *y.shape), y)[...] = x * w


def caches_its_weights(x, w):
    return x * kept.setdefault(("w", *w.shape), w + 0)


def takes_empty_for_zeros(x):
    y = library_of(x).empty_like(x)
    y[:, :-1] = x[:, :-1]
    return y
