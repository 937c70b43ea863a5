"""Activations. np.maximum, np.minimum and np.clip keep a NaN, so a kernel must too."""

import math

import numpy as np
from contract.references.arrays import Values

from contract import sigmoid


def relu2(x: Values) -> Values:
    return np.maximum(x, 0) ** 2


def swiglu(gate: Values, up: Values) -> Values:
    return gate * sigmoid(gate) * up


def geglu(gate: Values, up: Values) -> Values:
    """With GELU in its tanh form."""
    return 0.5 * gate * (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) * up


def clamped_swiglu(gate: Values, up: Values, limit: float = 7.0) -> Values:
    """The form that gpt-oss uses."""
    capped = np.minimum(gate, limit)
    return capped * sigmoid(1.702 * capped) * (np.clip(up, -limit, limit) + 1)


GLUS = {"swiglu": swiglu, "geglu": geglu, "clamped": clamped_swiglu}
