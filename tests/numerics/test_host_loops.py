"""A rule that is compiled for the host gives what NumPy gives."""

import numpy as np
import pytest

from contract.numerics import as_interval, host_loops, judge
from contract.numerics.formats.scalars import binade
from contract.numerics.fusion import fused

from .formulas import FORMULAS
from .tools import PATTERNS, draw, rng, store

ODD = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e-310, 0.5, 1.5, 2.5, -2.5, 1 + 2**-52, 1e308, -3.0])


@pytest.fixture
def loops_run(monkeypatch):
    """Every rule is hot at once, and each call is compared with NumPy's."""
    run, calls = host_loops.HostLoops.run, []

    def compared(loops, args):
        if (got := run(loops, args)) is not None:
            with np.errstate(all="ignore"):
                wanted = loops._trace.args[0](*args)
            for ours, theirs in zip(
                *(each if isinstance(each, tuple) else [each] for each in (got, wanted)), strict=True
            ):
                assert ours.dtype == np.asarray(theirs).dtype
                np.testing.assert_array_equal(ours, np.broadcast_to(theirs, ours.shape))
            calls.append(loops)
        return got

    monkeypatch.setattr(host_loops, "HOT_ELEMENTS", 0)
    monkeypatch.setattr(host_loops.HostLoops, "run", compared)
    return calls


def test_each_operation_on_odd_values_in_any_layout(loops_run):
    @fused
    def everything(a, b, flag, scale):
        arithmetic = a + b, a - b, a * b * scale, a / b, a * b + a, -a, abs(a), np.sqrt(a), binade(a)
        choices = np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), np.fmin(a, b), np.where(flag, a, 2)
        tests = a < b, a <= b, a > b, a >= b, a == b, a != b, (np.isnan(a) & flag) | ~flag
        return *arithmetic, *choices, *tests, np.rint(a), np.floor(a), np.ceil(a), np.trunc(a)

    square = np.tile(ODD, (len(ODD), 1))
    everything(square, square.T, square > 0, 3.0)
    everything(square[::-1], ODD[:, None], np.True_, np.array(0.1))
    assert len(loops_run) == 2


def test_inexact_functions_are_numpys_own(loops_run):
    values = np.concatenate([ODD, rng().normal(size=100)])
    fused(lambda x, y: (np.log(np.exp(x * 2) + x) - np.tanh(y), np.exp(x)))(values, 0.3)
    assert len(loops_run) == 1
    np.testing.assert_array_equal(
        fused(lambda x: np.cos(x * 2) + x - 1)(values[-9:]), np.cos(values[-9:] * 2) + values[-9:] - 1
    )
    assert len(loops_run) == 1


def test_the_rules_of_whole_formulas(loops_run):
    for pattern in PATTERNS:
        other = "exact" if pattern == "exact" else "dense"
        tensors = [draw("f32", (6, 64), pattern), draw("bf16", (6, 64), other, 1), draw("nvfp4", (3, 5, 64), other, 2)]
        for formula in FORMULAS.values():
            result = formula(*map(as_interval, tensors))
            judge(result, store("bf16", result.bounds.lo)).strength()
    assert len(set(loops_run)) > 20
