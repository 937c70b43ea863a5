"""The dim along which a kernel's results are independent: grows a case along it, and slices and permutes tensors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from contract.cases.case import Case
from contract.cases.edges import is_valid, moved_to
from contract.numerics import Encoded
from contract.spec.model import Dim, Dims, Kernel, Params

Tensors = dict[str, Encoded]
Rows = slice | np.ndarray
"""A run of rows, or any rows in any order."""


class Batch:
    """No check knows how rows lie in a tensor, so another way to store them changes only this class."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self.name = kernel, kernel.batch
        self.dim = kernel.dims.get(self.name, Dim())

    def size(self, values: Mapping[str, Any]) -> int:
        return values.get(self.name, 1)

    def sized(self, values: Mapping[str, Any], rows: int) -> dict[str, Any]:
        return {**values, self.name: rows}

    def allows(self, case: Case, rows: int) -> bool:
        return is_valid(self._kernel, self.sized(case.dims, rows), case.params)

    def nearest(self, dims: Dims, params: Params, rows: int) -> Dims | None:
        """The valid dims that come closest to this many rows. Another dim may have to give way."""
        return moved_to(self._kernel, dims, params, self.name, rows) if self.name in dims else dims

    def with_rows(self, case: Case, rows: int) -> Case:
        dims = self.nearest(case.dims, case.params, rows) if self.name in case.dims else None
        return case.resized(**dims) if dims else case

    def take(self, tensors: Tensors, values: Mapping[str, Any], rows: Rows) -> Tensors:
        """These rows of those inputs or outputs that have rows."""
        taken = {}
        for name, encoded in self._with_rows(tensors).items():
            each = self._kernel.tensors[name].entries_per_row(values)
            if isinstance(rows, slice):
                taken[name] = encoded.take(slice(rows.start * each, rows.stop * each))
            else:
                taken[name] = encoded.take((rows[:, None] * each + np.arange(each)).ravel())
        return taken

    def overwritten(self, tensors: Tensors, is_kept: np.ndarray, source: Tensors | int) -> Tensors:
        """Those that have rows, with each row that is not kept taken from other tensors, or filled with a byte."""
        changed = {}
        for name, encoded in self._with_rows(tensors).items():
            parts = {part: bits.copy() for part, bits in encoded.parts.items()}
            for part, layout in encoded.format.layout(encoded.shape).items():
                if layout.follows_first_axis:
                    rows = parts[part].reshape(len(is_kept), -1)
                    if isinstance(source, int):
                        rows.view(np.uint8)[~is_kept] = source
                    else:
                        rows[~is_kept] = source[name].parts[part].reshape(rows.shape)[~is_kept]
            changed[name] = replace(encoded, parts=parts, quantum=None)
        return changed

    def _with_rows(self, tensors: Tensors) -> Tensors:
        declared = self._kernel.tensors
        return {name: encoded for name, encoded in tensors.items() if declared[name].has_rows}
