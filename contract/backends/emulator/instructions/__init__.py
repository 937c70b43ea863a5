"""The instruction table. Each module registers the translators of one family."""

from . import approximate, atomic, bits, compare, control, convert, floats, integers, matrix, memory, warp
from .table import suspends, translate

__all__ = [
    *("approximate", "atomic", "bits", "compare", "control", "convert", "floats", "integers", "matrix", "memory"),
    *("suspends", "translate", "warp"),
]
