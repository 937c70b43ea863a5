"""Inputs that stress a reference, and fp32 simulations of the ways in which correct kernels differ."""

import numpy as np

from contract.numerics import FORMATS, as_interval, judge, normal

F = np.float32
TINY = F(2.0**-126)
PATTERNS = ["dense", "sparse", "exact", "zeros", "large", "ladder", "nonfinite"]


def rng(seed=0):
    return np.random.default_rng(seed)


def encode(name, values):
    return FORMATS[name].encode(np.asarray(values, np.float64))


def interval(values, name="f32"):
    return as_interval(encode(name, values))


def ends(x):
    return x.bounds.lo, x.bounds.hi


def draw(name, shape, pattern, seed=0, rms=1.0):
    format, generator = FORMATS[name], rng(seed)
    if pattern == "dense":
        return format.random(generator, shape, rms)
    if pattern == "exact":
        return format.exact(generator, shape, min(255, int((2**24 / shape[-1]) ** 0.5)), rms)
    if pattern == "sweep":
        return format.sweep(generator, shape, 0)[0]
    values = normal(generator, shape) * rms
    rows = values.reshape(-1, shape[-1])
    if pattern == "sparse":
        rows[:, :-1] *= generator.random((len(rows), shape[-1] - 1)) < 15 / shape[-1]
    elif pattern == "zeros":
        rows[::2], rows[:, :32] = 0, 0
    elif pattern == "large":
        rows[::2] = (0.5 + generator.random(rows[::2].shape) / 2) * min(2.0**48, format.largest)
        rows[::4] *= -1
    elif pattern == "ladder":
        rows *= np.geomspace(1, max(format.smallest, 2.0**-140), len(rows))[:, None]
    elif pattern == "nonfinite":
        for row, special in enumerate((np.nan, np.inf, -np.inf)):
            rows[row], rows[row + 3, generator.integers(shape[-1])] = special, special
    return format.encode(values)


def fp32(encoded):
    return encoded.decode().astype(F)


def store(name, values):
    """As a kernel's conversion does: the wide types overflow to infinity."""
    format, values = FORMATS[name], np.asarray(values, np.float64)
    if not format.is_integer and not format.may_saturate:
        limit = format.largest * (1 + format.epsilon / 4)
        values = np.where(abs(values) > limit, np.copysign(np.inf, values), values)
    return format.encode(values)


def assert_holds(wanted, values, name="f32", least_checked=0.0):
    verdict = judge(wanted, store(name, values))
    if verdict.wrong is not None:
        index = tuple(np.argwhere(verdict.wrong)[0])
        raise AssertionError(f"{verdict.wrong.mean():.1%} wrong; at {index}: {verdict.explain(index)}")
    assert verdict.checked >= least_checked * verdict.total


def share_wrong(wanted, values, name="f32"):
    wrong = judge(wanted, store(name, values)).wrong
    return 0.0 if wrong is None else wrong.mean()


def keep(x):
    return x


def flush(x):
    return np.where(abs(x) < TINY, np.copysign(F(0), x), x).astype(F)


def truncate(x):
    nearest = x.astype(F)
    return np.where(np.isfinite(nearest) & (abs(nearest) > abs(x)), np.nextafter(nearest, F(0)), nearest)


def sequential(terms, ftz=keep, start=0):
    """With float64 terms, this is a chain of fused multiply-adds."""
    total = np.zeros(terms.shape[:-1], F) + F(start)
    for i in range(terms.shape[-1]):
        total = ftz((total + terms[..., i]).astype(F))
    return total


def pairwise(terms, ftz=keep):
    terms = ftz(terms.astype(F))
    while terms.shape[-1] > 1:
        terms = np.concatenate([terms, np.zeros_like(terms[..., : terms.shape[-1] % 2])], -1)
        terms = ftz(terms[..., ::2] + terms[..., 1::2])
    return terms[..., 0]


def truncating(terms, ftz=keep, start=0):
    total = np.zeros(terms.shape[:-1], F) + F(start)
    for i in range(terms.shape[-1]):
        total = ftz(truncate(total.astype(np.float64) + terms[..., i]))
    return total


ORDERS = [sequential, pairwise, truncating]


def products(x, w):
    """The exact terms of x @ w.T."""
    return x[..., None, :].astype(np.float64) * w
