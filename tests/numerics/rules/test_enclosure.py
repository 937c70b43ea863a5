"""mpmath is the arbiter: an interval holds the true value for every operand that its operands hold."""

import operator

import mpmath
import numpy as np
import pytest

from contract.numerics import erf, normal, sigmoid

from ..tools import assert_holds, ends, interval, rng

COUNT = 120
U = 2.0**-24

# name: (on intervals, on mpmath numbers, the greatest binary exponent tried)
UNARY = {
    "exp": (np.exp, mpmath.exp, 7),
    "exp2": (np.exp2, lambda x: 2**x, 7),
    "expm1": (np.expm1, mpmath.expm1, 7),
    "log": (lambda x: np.log(abs(x)), lambda x: mpmath.log(abs(x)), 120),
    "log2": (lambda x: np.log2(abs(x)), lambda x: mpmath.log(abs(x), 2), 120),
    "log1p": (lambda x: np.log1p(abs(x)), lambda x: mpmath.log1p(abs(x)), 120),
    "sqrt": (lambda x: np.sqrt(abs(x)), lambda x: mpmath.sqrt(abs(x)), 120),
    "tanh": (np.tanh, mpmath.tanh, 7),
    "erf": (erf, mpmath.erf, 4),
    "sigmoid": (sigmoid, lambda x: 1 / (1 + mpmath.exp(-x)), 7),
    "sin": (np.sin, mpmath.sin, 20),
    "cos": (np.cos, mpmath.cos, 20),
    "square": (np.square, lambda x: x * x, 120),
    "cube": (lambda x: x**3, lambda x: x**3, 60),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, 126),
    "rsqrt": (lambda x: abs(x) ** -0.5, lambda x: abs(x) ** -0.5, 120),
    "floor": (np.floor, mpmath.floor, 10),
}
BINARY = {
    "add": (operator.add, operator.add),
    "subtract": (operator.sub, operator.sub),
    "multiply": (operator.mul, operator.mul),
    "divide": (operator.truediv, operator.truediv),
    "maximum": (np.maximum, max),
    "fmin": (np.fmin, min),
    "where": (lambda a, b: np.where(a < b, a, -b), lambda a, b: a if a < b else -b),
}


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workprec(400):
        yield


def operand(generator, shape, exponent, wide):
    """An interval, and mpmath numbers from inside it: its ends and points between."""
    lowest = -140 if exponent > 100 else -exponent - 10
    x = interval(np.ldexp(normal(generator, shape), generator.integers(lowest, exponent, shape)))
    if wide:
        x = np.where(interval(np.ones(shape)) * 0.1 > 0.1, x, x * generator.uniform(-1, 1, shape))
    lo, hi = ends(x)
    inside = np.clip(lo + (hi - lo) * generator.choice([0, 1, 0.3, 0.6], shape), lo, hi)
    return x, np.vectorize(mpmath.mpf, otypes=[object])(inside)


def assert_encloses(result, truths):
    lo, hi = ends(result)
    outside = [(a, t, b) for a, t, b in zip(lo.flat, np.ravel(truths), hi.flat, strict=True) if not a <= t <= b]
    assert not outside


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("name", UNARY)
def test_functions(name, wide):
    ours, theirs, exponent = UNARY[name]
    x, values = operand(rng(), (COUNT,), exponent, wide)
    defined = np.flatnonzero(values != 0)
    assert_encloses(ours(x[defined]), [theirs(value) for value in values[defined]])


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("exponent", [3, 126])
@pytest.mark.parametrize("name", BINARY)
def test_operators(name, exponent, wide):
    ours, theirs = BINARY[name]
    (a, left), (b, right) = (operand(rng(seed), (COUNT,), exponent, wide) for seed in (1, 2))
    defined = np.flatnonzero(right != 0)
    assert_encloses(ours(a, b)[defined], list(map(theirs, left[defined], right[defined])))


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("exponent", [1, 40])
def test_sums_and_products(exponent, wide):
    (a, left), (b, right) = (operand(rng(seed), (6, 20), exponent, wide) for seed in (1, 2))
    assert_encloses(a @ b.T, left @ right.T)
    assert_encloses(a.sum(0), left.sum(0))
    assert_encloses(a.cumsum(1), left.cumsum(1))
    assert_encloses(a.var(1), ((left - left.sum(1, keepdims=True) / 20) ** 2).sum(1) / 20)
    assert_encloses(np.sort(a), np.sort(left))


@pytest.mark.parametrize(
    ("formula", "units"),
    [
        (lambda a, b: a + b, 2 * (3 + 5)),
        (lambda a, b: a - b, 2 * (3 + 5)),
        (lambda a, b: a * b, 2 * 15),
        (lambda a, b: a / b, 6 * 0.6),
        (lambda a, b: a * 0.1, 3 * 0.3),
        (lambda a, b: a / 8, 0),
        (lambda a, b: np.sqrt(a), 4 * 3**0.5),
        (lambda a, b: np.exp(a), (6 + 2.4 * 3) * np.exp(3)),
        (lambda a, b: np.tanh(a), 4 * np.tanh(3) + 8),
        (lambda a, b: np.stack([a, -b, 0 * a]).sum(), (2 + 4) * (8 + 2)),
        (lambda a, b: np.stack([a, -b, 0 * a]) @ np.ones(3), (2 + 4) * (8 + 2)),
    ],
)
def test_each_rule_widens_by_its_stated_amount(formula, units):
    lo, hi = ends(formula(interval(3.0), interval(5.0)))
    assert (hi - lo) / 2 / U == pytest.approx(units, rel=1e-5)


SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 3e38, -3e38, 1e-40]


@pytest.mark.parametrize("second", [np.add, np.multiply, np.divide, np.maximum, np.fmin, np.copysign])
@pytest.mark.parametrize("first", [np.add, np.subtract, np.multiply, np.divide, np.minimum, np.fmax])
def test_special_values_follow_ieee(first, second):
    grid = np.meshgrid(*[np.array(SPECIALS, np.float32)] * 3)
    for last in (np.positive, np.exp, np.tanh, np.sqrt, np.log, np.sin, np.sign, np.nan_to_num, np.square):
        for order in (1, -1):

            def formula(a, b, c, last=last, order=order):
                return last(second(*(first(a, b), c)[::order]))

            with np.errstate(all="ignore"):
                got = formula(*grid)
            assert_holds(formula(*map(interval, grid)), got)
