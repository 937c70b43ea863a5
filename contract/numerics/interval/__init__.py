"""The Interval array: NumPy's interface over the widening rules."""

from . import indexing, reductions, shapes
from .core import Interval, UnsupportedOperation
from .elementwise import erf, rounded, sigmoid
from .inputs import as_interval, as_plain
from .products import routed_dot
from .selection import TopK, top_k

# Importing the modules named here registers their NumPy functions.
__all__ = [
    "Interval",
    "TopK",
    "UnsupportedOperation",
    "as_interval",
    "as_plain",
    "erf",
    "indexing",
    "reductions",
    "rounded",
    "routed_dot",
    "shapes",
    "sigmoid",
    "top_k",
]
