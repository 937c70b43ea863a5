"""The checks that a contract may name, in their order. Workers need this list, and not the schema with its imports."""

from typing import Literal, get_args

CheckName = Literal[
    "bound", "exact", "extremes", "nonfinite",
    "race", "repeat", "rows", "permute", "same_as", "chunks",
    "skip", "guards", "inputs", "written",
    "over_cap", "wide", "limits",
]  # fmt: skip
CHECK_NAMES: tuple[str, ...] = get_args(CheckName)
