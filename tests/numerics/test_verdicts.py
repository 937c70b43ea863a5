import numpy as np
import pytest

from contract.numerics import FORMATS, as_interval, judge, sigmoid, top_k

from .tools import F, draw, encode, fp32, interval

NAN, INF = np.nan, np.inf


def wrong(wanted, name, values, tolerance=None):
    verdict = judge(wanted, encode(name, values), tolerance)
    return [False] * len(values) if verdict.wrong is None else verdict.wrong.tolist()


def test_a_failure_shows_values_and_bits():
    wanted = (interval([1.25 + 2**17, 2.0]) - interval([2.0**17, 0])).reshape(1, 2)
    verdict = judge(wanted, encode("bf16", [[1.5, 2.0]]))
    assert (verdict.checked, verdict.total, verdict.wrong.tolist()) == (2, 2, [[True, False]])
    assert verdict.explain((0, 0)) == "got 1.5 (0x3fc0), wanted 1.25 (0x3fa0), allowed 1.219 (0x3f9c) to 1.281 (0x3fa4)"
    assert verdict.explain((0, 1)) == "got 2 (0x4000), wanted 2 (0x4000) exactly"


def test_a_dropped_nan_points_to_fmax():
    x, zero = interval([NAN]), encode("f32", [0.0])
    assert "np.fmax" in judge(np.maximum(x, 0) ** 2, zero).explain((0,))
    assert "np.fmax" not in judge(x**2, zero).explain((0,))
    assert judge(np.fmax(x, 0) ** 2, zero).wrong is None


def test_shapes_must_match():
    with pytest.raises(ValueError, match=r"\(2, 1\).*\(2,\)"):
        judge(interval([[1.0], [2.0]]), encode("f32", [1.0, 2.0]))
    with pytest.raises(ValueError, match="real numbers"):
        judge(None, encode("f32", 1.0))
    assert judge(1.5, encode("f32", 1.5)).wrong is None
    assert judge(interval([1.0, 2.0]).sum(), encode("f32", 4.0)).explain(()).startswith("got 4 ")


def test_classes_must_match():
    got = [NAN, INF, -INF, 1.0]
    assert wrong(interval([NAN] * 4), "f32", got) == [False, True, True, True]
    assert wrong(interval([INF] * 4), "f32", got) == [True, False, True, True]
    assert wrong(interval([[INF, 1]] * 4).sum(1), "f32", got) == [False, False, False, True]
    assert wrong(interval([1.0] * 4), "f32", got) == [True, True, True, False]


def test_unbounded_elements_are_not_checked():
    around_zero = interval([1.0, 2.0, NAN]) - interval([1.0, 1.0, 1.0])
    verdict = judge(1 / around_zero, encode("f32", [123.0, 1.0, NAN]))
    assert (verdict.checked, verdict.total, verdict.wrong) == (2, 3, None)


def test_overflow_of_the_output_type():
    big = interval([1e6] * 3)
    assert wrong(big, "f16", [INF, 65504, NAN]) == [False, True, True]
    assert wrong(big, "e5m2", [INF, 57344, NAN]) == [False, False, True]
    assert wrong(big, "e4m3", [448, NAN, -448]) == [False, False, True]
    assert wrong(np.clip(big, -448, 448), "e4m3", [448, NAN, 416]) == [False, True, True]


def test_integers():
    assert wrong(np.array([2**60, 2**60]), "i32", [1, 2]) == [True, True]
    ids = encode("i64", [0, 0])
    ids.parts[""][:] = [2**60, 2**60 + 1]
    assert judge(np.array([2**60, 2**60]), ids).wrong.tolist() == [False, True]
    tie = np.rint(interval([25.0] * 4) / 10)
    assert wrong(tie, "i8", [1, 2, 3, 4]) == [True, False, False, True]
    assert judge(np.rint(interval([NAN, 1.0])), encode("i8", [7, 1])).checked == 1


def test_tolerances():
    ones = np.ones(3)
    assert wrong(ones * 10, "f32", [10.19, 9.81, 10.21], {"atol": 0.1, "rtol": 0.01}) == [False, False, True]
    assert wrong(ones * 1.5, "bf16", 1.5 + np.array([-2, 2, 3]) / 128, {"ulp": 2}) == [False, False, True]
    assert wrong(ones * 5, "i8", [4, 6, 7], {"ulp": 1}) == [False, False, True]
    loose = {"atol": 1e3, "rtol": 0.1}
    assert wrong(np.array([NAN, INF, 1, 1e6]), "f16", [NAN, INF, 1, INF], loose) == [False] * 4
    assert wrong(np.array([NAN, INF, 1, 1e6]), "f16", [INF, 1, NAN, 1], loose) == [True] * 4
    with pytest.raises(ValueError, match="tolerance"):
        judge(ones, encode("f32", ones), {"ulp": 1, "atol": 1})


@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.is_block])
def test_a_copied_block_output_holds(name):
    for pattern in ("sweep", "nonfinite", "large"):
        got = draw(name, (256, 256), pattern)
        assert judge(as_interval(got), got).wrong is None
    assert judge(-as_interval(got), got).wrong.any()


def test_every_field_of_a_block_output_is_needed():
    got = draw("q8_1", (2, 32), "dense")
    x = as_interval(got)
    assert judge({"d": x.d, "s": x.s, "q": x.q}, got).wrong is None
    with pytest.raises(ValueError, match="d, s, q"):
        judge({"d": x.d, "q": x.q}, got)


def test_a_power_of_two_scale_is_judged_as_a_field():
    got = encode("mxfp4", np.full((2, 32), 24.0))
    q = np.full((2, 32), 6.0)
    assert judge({"scales": np.exp2(interval([[2.0], [2.0]])), "q": q}, got).wrong is None
    verdict = judge({"scales": np.exp2(interval([[2.0], [3.0]])), "q": q}, got)
    assert verdict.explain((1, 9)) == "field scales: got 4 (0x81), wanted 8 (0x82) exactly"


def test_top_k_allows_near_ties_only():
    scores = interval([[5.0, 3.0, 3.0000002, 1.0]] * 6) * 0.1
    ids = [[0, 1], [2, 0], [1, 2], [0, 0], [0, 4], [0, -1]]
    verdict = judge(top_k(scores, 2), encode("i32", ids))
    assert verdict.wrong[:, 0].tolist() == [False, False, True, True, True, True]
    explained = "got [1, 2], wanted [0, 2]: a higher score is left out; 4 of 6 rows (66.7%) chose otherwise"
    assert verdict.explain((2, 0)) == explained
    assert judge(top_k(scores, 2, ordered=True), encode("i32", ids)).wrong[:2, 0].tolist() == [False, True]
    assert wrong(np.argmax(scores[:3, 1:], -1), "i32", [0, 1, 2]) == [False, False, True]


def test_top_k_with_nan_still_needs_valid_ids():
    scores = interval([[NAN] * 3] * 2 + [[NAN, 1.0, 2.0]] * 2)
    verdict = judge(top_k(scores, 2), encode("i32", [[2, 0], [1, 1], [0, 2], [0, 1]]))
    assert verdict.wrong[:, 0].tolist() == [False, True, False, True]


def test_top_k_accepts_fp32_on_saturated_scores():
    logits = draw("f32", (300, 128), "dense", rms=12)
    ids = np.argsort(-(F(1) / (1 + np.exp(-fp32(logits)))), kind="stable")[:, :8]
    assert (np.sort(ids) != np.sort(np.argsort(-logits.decode())[:, :8])).any()
    assert judge(top_k(sigmoid(as_interval(logits)), 8, ordered=True), encode("i32", ids)).wrong is None
