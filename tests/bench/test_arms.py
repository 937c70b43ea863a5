import pytest

from contract.bench.arms import Request, parse_change, parse_shape, plan_comparisons
from contract.bench.timing import least_traffic, round_order
from contract.errors import NoVerdict
from contract.spec.load import load_contract
from tests.support import ROOT, SCALE_CU, write_project


@pytest.fixture(scope="module")
def suite():
    return load_contract(ROOT / "contract.yaml")


def changes(*texts):
    return [parse_change("--switch", text) for text in texts]


def test_a_set_pairs_each_kernel_with_its_partner(suite):
    comparisons = plan_comparisons(suite, Request(sets=["moe-prefill"]))
    assert [list(each.arms) for each in comparisons][2:4] == [["layer", "fused-layer"], ["top-k"]]
    assert comparisons[2].shapes == list(suite.sets["moe-prefill"].kernels["layer"].served)


def test_switches_are_tried_alone_together_and_left_out(suite):
    switches = changes("swiglu:projections=None", "sum:fuse_sum=true")
    (comparison,) = plan_comparisons(suite, Request(kernels=["layer"], switches=switches))
    assert [(c.name, c.before, c.after) for c in comparison.contrasts] == [
        ("swiglu alone", "layer", "+swiglu"),
        ("sum alone", "layer", "+sum"),
        ("all together", "layer", "+swiglu +sum"),
        ("swiglu given the others", "+sum", "+swiglu +sum"),
        ("sum given the others", "+swiglu", "+swiglu +sum"),
    ]
    both, fused = comparison.arms["+swiglu +sum"], suite.sets["moe-prefill"].kernels["fused-layer"]
    assert (both.params, both.scratch) == (fused.params, fused.scratch)


def test_a_variant_replaces_a_define_and_keeps_the_type_of_a_param(tmp_path):
    fields = {"defines": {"TILE": 4}, "params": {"gain": 0.5}}
    write_project(tmp_path, {"scale": fields}, files={"kernel.cu": SCALE_CU + "// TILE\n"})
    request = Request(variants=changes("wide: -DTILE=8 gain=2"), shapes=[parse_shape("rows=64")])
    (comparison,) = plan_comparisons(load_contract(tmp_path / "contract.yaml"), request)
    wide = comparison.arms["wide"]
    assert (wide.source.flags, repr(wide.defaults)) == (("-DTILE=8",), "{'gain': 2.0}")
    assert wide.served == ({"rows": 64, "n": 6},)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kernels": ["layr"]}, "did you mean 'layer'"),
        ({"kernels": ["relu2-decode"]}, "in several sets"),
        ({"kernels": [], "against": ["layer"]}, "name it with --kernel"),
        ({"against": ["layer"]}, "two arms are named 'layer'"),
        ({"variants": changes("a:fuse_sun=true")}, "did you mean 'fuse_sum'"),
        ({"variants": changes("a:fuse_sum=1")}, "true or false"),
        ({"variants": changes("a:projections=3")}, "as projections=None"),
        ({"variants": changes("a:-DSTAGEZ=3")}, "never mentions STAGEZ"),
        ({"switches": changes("a:fuse_sum=true", "b:fuse_sum=false")}, "both set fuse_sum"),
        ({"shapes": [{"row": 4}]}, "did you mean 'rows'"),
        ({"shapes": [{"hidden": 3}]}, "do not allow hidden=3"),
    ],
)
def test_a_bad_request_names_its_cause(suite, fields, message):
    with pytest.raises(NoVerdict, match=message):
        plan_comparisons(suite, Request(**{"kernels": ["layer"], **fields}))


@pytest.mark.parametrize("text", ["fuse_sum=true", "a:", "a:fuse_sum", "a:'x=1", "rows", "rows=-1"])
def test_unreadable_options_are_refused(text):
    with pytest.raises(NoVerdict, match="cannot read"):
        parse_change("--switch", text)
    with pytest.raises(NoVerdict, match="cannot read"):
        parse_shape(text)


def test_traffic_counts_only_the_routed_experts_and_no_scratch(suite):
    kernel = suite.sets["bf16-experts"].kernels["relu2-decode"]
    dims = {"rows": 1, "slots": 2, "experts": 100, "n": 16, "k": 64}
    assert least_traffic(kernel, dims, {"experts": 2}) == 2 * 64 + 2 * (2 * 16 * 64) + 4 * 2 + 2 * (2 * 16)


def test_every_arm_takes_every_place_in_turn():
    assert [round_order(3, turn) for turn in range(3)] == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]


def test_the_grouped_mm_contract_offers_its_arms():
    contract = load_contract(ROOT / "benchmarks/against_grouped_mm/contract.yaml")
    (comparison,) = plan_comparisons(contract, Request(kernels=["grouped-mm"], against=["bf16-decode", "nvfp4-prompt"]))
    assert [len(arm.served) for arm in comparison.arms.values()] == [6, 6, 6]
