"""A mixture-of-experts layer and its steps. `x` is [rows, k] or [rows, slots, k], and `w` is [experts, n, k]."""

from contract.references.activations import relu2, swiglu
from contract.references.arrays import Ids, Values

from contract import rounded, routed_dot


def matmul(x: Values, w: Values, ids: Ids) -> Values:
    return routed_dot(x, w, ids)


def up_relu2(x: Values, w: Values, ids: Ids) -> Values:
    return relu2(rounded(routed_dot(x, w, ids), "bf16"))


def gate_up_swiglu(x: Values, w: Values, ids: Ids) -> Values:
    """Each matrix holds its gate rows, then its up rows."""
    projections = rounded(routed_dot(x, w, ids), "bf16")
    n = projections.shape[-1] // 2
    return swiglu(projections[..., :n], projections[..., n:])


def weighted_sum(h: Values, weights: Values) -> Values:
    return (h * weights[..., None]).sum(1)


def layer(x: Values, w_gate_up: Values, w_down: Values, ids: Ids, weights: Values) -> Values:
    activated = rounded(gate_up_swiglu(x, w_gate_up, ids), "bf16")
    return weighted_sum(routed_dot(activated, w_down, ids), weights)
