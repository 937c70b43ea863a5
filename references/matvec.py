"""A mat-vec with an optional bias, gate and gate bias."""

from contract.references.activations import GLUS
from contract.references.arrays import Ids, Values

from contract import routed_dot


def fused(
    x: Values, w: Values, bias: Values, gate: Values, gate_bias: Values,
    use_bias: bool, glu: str, use_gate_bias: bool, ids: Ids | None = None,
) -> Values:  # fmt: skip
    """With `ids`, each matrix and bias has a leading axis of experts. `glu` is a key of GLUS, or "none" for no gate."""

    def project(matrix: Values, offset: Values, use_offset: bool) -> Values:
        dot = x @ matrix.T if ids is None else routed_dot(x, matrix, ids)
        if not use_offset:
            return dot
        return dot + (offset if ids is None else offset[ids])

    up = project(w, bias, use_bias)
    return up if glu == "none" else GLUS[glu](project(gate, gate_bias, use_gate_bias), up)
