"""The Interval array: NumPy's interface over the widening rules."""

from . import contractions, indexing, reductions, shapes
from .core import Interval, UnsupportedOperation
from .elementwise import erf, rounded, sigmoid
from .inputs import as_interval, as_plain
from .routing import routed_dot
from .selection import Selection, top_k

# Importing the modules named here registers their NumPy functions.
__all__ = [
    "Interval",
    "Selection",
    "UnsupportedOperation",
    "as_interval",
    "as_plain",
    "contractions",
    "erf",
    "indexing",
    "reductions",
    "rounded",
    "routed_dot",
    "shapes",
    "sigmoid",
    "top_k",
]
