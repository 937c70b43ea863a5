"""Intervals behave as NumPy arrays do."""

import math
import pickle

import numpy as np
import pytest

from contract.numerics import (
    FORMATS,
    UnsupportedOperation,
    as_interval,
    as_plain,
    assuming,
    check_assumptions,
    rounded,
    routed_dot,
)

from ..formulas import FORMULAS, IDS, LARGE
from ..tools import assert_holds, draw, ends, interval, rng, share_wrong


def inputs(pattern):
    return draw("f32", (6, 64), pattern), draw("bf16", (6, 64), pattern, 1), draw("nvfp4", (3, 5, 64), pattern, 2)


@pytest.mark.parametrize("pattern", ["dense", "exact"])
@pytest.mark.parametrize("name", FORMULAS)
def test_encloses_plain_numpy_closely(name, pattern):
    wanted, plain = (FORMULAS[name](*map(read, inputs(pattern))) for read in (as_interval, as_plain))
    assert_holds(wanted, plain, least_checked=1)
    assert share_wrong(wanted, plain + 0.05 * np.sqrt(np.mean(plain**2.0))) > 0.9


@pytest.mark.parametrize("pattern", ["zeros", "large", "ladder", "nonfinite"])
@pytest.mark.parametrize("name", [name for name in FORMULAS if name != "astype"])
def test_encloses_plain_numpy_on_extreme_inputs(name, pattern):
    tensors = [draw("f32", (6, 64), pattern), *inputs("dense")[1:]]
    wanted = FORMULAS[name](*map(as_interval, tensors))
    with np.errstate(all="ignore"):
        plain = FORMULAS[name](*map(as_plain, tensors))
    assert_holds(wanted, plain)


@pytest.mark.parametrize(
    ("operation", "named"),
    [
        (np.arctan, "np.arctan"),
        (np.fft.fft, "np.fft.fft"),
        (np.asarray, "np.asarray"),
        (bool, "bool"),
        (math.exp, "float"),
        (np.argsort, "top_k"),
        (lambda x: x % 2, "np.remainder"),
        (lambda x: x & 1, "`&`"),
        (lambda x: x.prod(), ".prod"),
        (lambda x: x[x > 0], "np.where"),
        (lambda x: x.sum(where=True), "where"),
        (lambda x: x.sum(dtype=np.float16), "dtype"),
        (lambda x: np.multiply.outer(x, x), "np.multiply.outer"),
        (lambda x: np.zeros(2).__setitem__(slice(None), x), "np.zeros_like"),
    ],
)
def test_unsupported_operations_are_named(operation, named):
    with pytest.raises(UnsupportedOperation, match="tolerance") as caught:
        operation(interval([1.0, 2.0]))
    assert named in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize("name", FORMULAS)
def test_chunks_change_nothing(name, monkeypatch):
    tensors = [draw("f32", (6, 64), "nonfinite"), *inputs("exact")[1:]]
    whole = ends(FORMULAS[name](*map(as_interval, tensors)))
    monkeypatch.setattr("contract.numerics.fusion.HOST_CHUNK", 100)
    np.testing.assert_allclose(ends(FORMULAS[name](*map(as_interval, tensors))), whole, rtol=1e-12)


def test_mismatched_shapes_are_errors():
    x = interval(np.ones((6, 4)))
    for wrong in (
        lambda: x @ x,
        lambda: x @ x[:1],
        lambda: x + x.T,
        lambda: routed_dot(x, x, IDS),
        lambda: routed_dot(x[:5], x.reshape(3, 2, 4), IDS),
        lambda: routed_dot(x, x.reshape(2, 3, 4), IDS),
        lambda: rounded(x, "q4_0"),
    ):
        with pytest.raises(ValueError):
            wrong()


@pytest.mark.parametrize("assume", [{"tan": "approx"}, {"tanh": "fast"}, {"sum_bits": 40}, {"sum_bits": "13"}])
def test_bad_assumptions_are_refused(assume):
    with pytest.raises(ValueError, match=next(iter(assume))):
        check_assumptions(assume)


def test_only_a_supplied_quantum_makes_a_sum_exact():
    x, w = draw("bf16", (4, 64), "exact"), draw("nvfp4", (5, 64), "exact", 1)
    a, b = as_interval(x), as_interval(w)
    for exact in (a @ b.T, (a[:, None] * b).sum(-1), np.maximum(a @ b.T, 0) / 4 + a[:, :1]):
        np.testing.assert_array_equal(*ends(exact))
    for inexact in (interval(x.decode()) @ b.T, a.mean(-1), (a @ b.T) / 3, (a @ b.T) * 0.1):
        assert np.less(*ends(inexact)).all()


def test_sums_past_24_bits_are_not_exact():
    x = FORMATS["f32"].exact(rng(), (4, 64), 4000, 1.0)
    assert np.less(*ends(as_interval(x) @ as_interval(x).T)).all()


def test_a_product_with_itself_is_a_square():
    around_zero = interval([1.0]) - interval([1.0])
    assert ends(around_zero * around_zero)[0] == 0 > ends(around_zero * (around_zero + 0))[0]


def test_routed_dot_is_the_gathered_product():
    x, _, w = inputs("dense")
    plain = np.einsum("rk,rsnk->rsn", x.decode(), w.decode()[IDS]) * (IDS >= 0)[..., None]
    np.testing.assert_allclose(routed_dot(x.decode(), w.decode(), IDS), plain, atol=1e-12)
    assert routed_dot(as_interval(x)[:0], as_interval(w), IDS[:0]).shape == (0, 2, 5)
    poisoned = routed_dot(interval(np.full((6, 64), np.nan)), as_interval(w), IDS)
    assert_holds(poisoned, np.where(IDS[..., None] < 0, 0 * plain, np.nan))
    assert share_wrong(poisoned, np.full(plain.shape, 1e-30)) == 1


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("small_memory")
def test_each_pair_gets_its_own_interval_however_unevenly_the_experts_are_named(seed):
    x, w = as_interval(draw("f32", (50, 64), "dense")) / 3, as_interval(draw("bf16", (30, 5, 64), "dense", 1))
    ids = (rng(seed).random((50, 2)) ** (1 + seed) * 31).astype(int) - 1
    got = np.array(ends(routed_dot(x, w, ids)))
    for (row, slot), expert in np.ndenumerate(ids):
        np.testing.assert_allclose(got[:, row, slot], ends(w[expert] @ x[row]) if expert >= 0 else 0, atol=1e-12)


@pytest.mark.parametrize("read", [as_interval, as_plain])
def test_fields_rebuild_the_values(read):
    def each(field, count):
        return np.repeat(field, count, -1)

    rebuilt = {
        "q4_0": lambda w: each(w.d, 32) * (w.q - 8),
        "q8_1": lambda w: each(w.d, 32) * w.q,
        "q4_k": lambda w: each(each(w.d, 8) * w.sc, 32) * w.q - each(each(w.dmin, 8) * w.m, 32),
        "q6_k": lambda w: each(each(w.d, 16) * w.sc, 16) * (w.q - 32),
        "gguf_mxfp4": lambda w: each(w.d, 32) * w.q,
        "nvfp4": lambda w: each(w.scales, 16) * w.q * w.tensor_scale[:, None, None],
        "fp8_block": lambda w: each(w.scales, 128) * w.q,
    }
    for name, formula in rebuilt.items():
        w = draw(name, (2, 3, 256), "dense")
        assert_holds(formula(read(w)), w.decode())
    assert not hasattr(read(w) * 2, "scales")


def test_slices_keep_their_fields():
    w = as_interval(draw("nvfp4", (4, 6, 64), "dense"))
    np.testing.assert_array_equal(ends(w[1:, ::2].scales), ends(w.scales[1:, ::2]))
    np.testing.assert_array_equal(ends(w[2, :3].tensor_scale), ends(w.tensor_scale[2]))
    with pytest.raises(UnsupportedOperation, match="cuts its blocks"):
        _ = w[..., :32].scales


@pytest.mark.parametrize("name", ["nvfp4", "fp8_block"])
@pytest.mark.parametrize("formula", LARGE)
@pytest.mark.parametrize("room", [1, 4])
def test_large_weights_are_never_decoded_whole(name, formula, room, request, monkeypatch):
    monkeypatch.setattr("contract.numerics.interval.products.room_factor_of", lambda xp: room)
    x, w = draw("bf16", (9, 128), "dense"), draw(name, (40, 8, 128), "dense", 1)
    ids = rng().integers(0, 40, (9, 3))
    whole = ends(LARGE[formula](as_interval(x), as_interval(w), ids))
    request.getfixturevalue("small_memory")
    np.testing.assert_allclose(ends(LARGE[formula](as_interval(x), as_interval(w), ids)), whole, rtol=1e-9)
    with pytest.raises(MemoryError):
        as_interval(w).sum()


@pytest.mark.parametrize("name", ["q4_0", "fp8_block"])
def test_a_large_matrix_is_multiplied_in_pieces(name, request):
    x, w = draw("bf16", (3, 64), "dense"), draw(name, (700, 64), "dense", 1)
    whole = ends(as_interval(x) @ as_interval(w).T)
    request.getfixturevalue("small_memory")
    np.testing.assert_allclose(ends(as_interval(x) @ as_interval(w).T), whole, rtol=1e-9)
    with pytest.raises(MemoryError):
        as_interval(w)[np.zeros((30, 30), int)]


def test_deferred_work_keeps_its_assumptions(small_memory):
    x = as_interval(draw("f32", (80, 64), "dense"))
    with assuming({"tanh": "approx"}):
        deferred = np.tanh(x)
    assert deferred.lazy.is_large
    assert_holds(deferred, np.tanh(ends(x)[0]) * (1 + 2**-12))
