"""A user's script, written for release 0.1.0. It exits 0 if each Python name still does what it did."""

import math

import numpy as np

import contract
from contract import Module, Refused, Tensor, erf, rounded, routed_dot, sigmoid, top_k
from contract.references import activations, experts, layouts, matvec, quantizers, routing


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-12)


# The annotations are evaluated here; project/launchers.py uses the objects themselves.
def launch(module: Module, x: Tensor) -> None:
    raise Refused("not served")


try:
    launch(None, None)
except contract.Refused as refusal:
    assert str(refusal) == "not served"
assert callable(Module.launch)

# Plain arrays, as a reference gets them under `tolerance`. The project's references pass intervals.
x = np.array([[1.0, -2.0]])
w = np.arange(8.0).reshape(2, 2, 2)
ids = np.array([[1, 0]])
dots = np.array([[[-6.0, -8.0], [-2.0, -4.0]]])

close(erf(x), [[math.erf(1), math.erf(-2)]])
close(sigmoid(x), 1 / (1 + np.exp(-x)))
close(rounded(x + 2**-12, "bf16"), x)
close(routed_dot(x, w, ids), dots)
close(routed_dot(x, w, np.array([-1])), [[0, 0]])
assert type(top_k(x, 1, ordered=True)) is type(routing.largest(logits=x, slots=1))

# A contract passes arguments by name, so the names are public too.
close(activations.relu2(x=x), [[1, 0]])
close(activations.swiglu(gate=x, up=x), x * x * sigmoid(x))
close(activations.geglu(gate=x, up=2), x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
close(activations.clamped_swiglu(gate=x, up=x, limit=1), x * sigmoid(1.702 * x) * [2, 0])

close(experts.matmul(x=x, w=w, ids=ids), dots)
close(experts.up_relu2(x=-x, w=w, ids=ids), dots**2)
activated = activations.swiglu(dots[..., :1], dots[..., 1:])
close(experts.gate_up_swiglu(x=x, w=w, ids=ids), activated)
close(experts.weighted_sum(h=dots, weights=x), [[-2, 0]])
close(
    experts.layer(x=x, w_gate_up=w, w_down=np.ones((2, 1, 1)), ids=ids, weights=x),
    experts.weighted_sum(rounded(activated, "bf16"), x),
)

matrix = np.arange(256.0).reshape(1, 8, 32)
close(layouts.fragment_blocks(w=matrix)[0, 0, 0, :10], [0, 1, 8, 9, 16, 17, 24, 25, 2, 3])
close(layouts.fragment_blocks_of_transposed(w=matrix.mT), layouts.fragment_blocks(matrix))

options = {"bias": np.ones((2, 2)), "gate": w, "gate_bias": None, "use_bias": True, "use_gate_bias": False}
close(matvec.fused(x=x, w=w, ids=ids, glu="swiglu", **options), activations.swiglu(dots, dots + 1))

halves = quantizers.halves(rng=np.random.default_rng(0), shape=(1, 32))
codes = np.sign(halves) * np.ceil(abs(halves))
fields = quantizers.q8_1(x=halves)
close(fields["q"], codes)
close([fields["d"], fields["s"]], [[[1]], [[codes.sum()]]])
logits = routing.close_calls(rng=np.random.default_rng(0), shape=(3, 4))
best = np.argsort(-logits, kind="stable")


def accepts(rule, **arguments):
    try:
        return rule(**arguments) is not False
    except AssertionError:
        return False


for off, is_right in ((0, True), (1, False)):
    assert accepts(quantizers.halves_round_away_from_zero, x=halves, y=codes + off) == is_right
    assert accepts(quantizers.divides_in_fp32, x=halves, y=np.rec.fromarrays([codes + off], names="q")) == is_right
    assert accepts(routing.lower_id_wins_ties, logits=logits, ids=best[:, off : off + 2]) == is_right
