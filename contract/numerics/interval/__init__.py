"""The Interval array: NumPy's interface over the widening rules. Importing a module registers its NumPy functions."""

from . import elementwise, indexing, products, reductions, selection  # noqa: F401
