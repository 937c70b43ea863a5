"""Shapes past the grid's cap, and shapes whose offsets pass 32 bits."""

import math
from collections.abc import Iterator, Sequence

from contract.cases.case import Case, Origin, buffer_bytes, case_of
from contract.cases.edges import all_moved, clamped, is_valid, moved_to, varied_dims
from contract.cases.shapes import Shapes
from contract.spec.functions import Function
from contract.spec.model import Dims, Kernel
from contract.spec.targets import GRID_CAP
from contract.spec.tensors import Tensor

WIDE_OFFSET = 2**31
MAX_WIDE_BYTES = 22 << 30
ROWS_PAST_THE_LINE = 131
LIKELY_ROWS = 9_000_000


def over_cap_cases(shapes: Shapes) -> list[Case]:
    kernel = shapes.kernel
    if kernel.over_cap:
        cases = [case_of(kernel, dims, Origin.OVER_CAP, shapes.seed) for dims in kernel.over_cap]
    else:
        slots = max(kernel.slots(shapes.least.values), 1)
        # Once past the cap is enough where `require` rules out twice.
        tries = (shapes.with_rows(shapes.least, times * GRID_CAP // slots + more) for times, more in ((2, 7), (1, 1)))
        cases = [
            case.but(origin=Origin.OVER_CAP) for case in tries if case.rows * kernel.slots(case.values) > GRID_CAP
        ][:1]
    # An option often picks another kernel, so each of its values is run once.
    tried = set(kernel.defaults.items())
    for params in reversed(kernel.combinations) if cases else ():
        if not tried.issuperset(params.items()) and is_valid(kernel, cases[0].dims, params):
            tried.update(params.items())
            cases.append(cases[0].but(params=params))
    return cases


def wide_cases(shapes: Shapes) -> list[Case]:
    """A case for each tensor that can pass 2^31 elements before the others fill the memory."""
    kernel, with_rows = shapes.kernel, []
    for tensor in {**kernel.inputs, **kernel.outputs}.values() if kernel.has_row_outputs else ():
        if tensor.has_rows and tensor is not kernel.route:
            tries = _affordable(kernel, [_many_rows(shapes, tensor, length) for length in (0, 512)])
            with_rows += [case for case in tries if case.rows <= LIKELY_ROWS][:1] or tries[-1:]
    with_rows = _affordable(kernel, with_rows)
    # A tensor of a few values a row gets there only at row counts that no engine has.
    likely = [case for case in with_rows if case.rows <= LIKELY_ROWS] or sorted(with_rows, key=lambda c: c.rows)[:1]
    matrices = [t for t in kernel.inputs.values() if kernel.is_per_expert(t) and len(t.dims) > 2 and not t.values.file]
    with_weights = _affordable(kernel, [_many_weights(shapes, tensor) for tensor in matrices])
    return list({repr(case.dims): case for case in [*reversed(likely), *with_weights]}.values())


def _affordable(kernel: Kernel, found: Sequence[Case | None]) -> list[Case]:
    """If none is, the smallest stays: a large GPU runs it, and any other counts it as not run."""
    cases = [case for case in found if case]
    fitting = [case for case in cases if buffer_bytes(kernel, case.values) <= MAX_WIDE_BYTES]
    return fitting or sorted(cases, key=lambda case: buffer_bytes(kernel, case.values))[:1]


def with_other_row_lengths(shapes: Shapes, case: Case) -> Iterator[Case]:
    """The same offsets from rows of other lengths, for a launch that cannot take these."""
    for length in (1024, 4096, 16384, 0):
        if longer := _many_rows(shapes, shapes.kernel.tensors[case.focus], length):
            yield longer


def indexed_elements(tensor: Tensor, values: dict) -> int:
    """The fewer of its values and its bytes: a kernel may count a 4-bit tensor in either."""
    return min(math.prod(tensor.shape(values)), max(tensor.part_bytes(values).values()))


def _tried(shapes: Shapes) -> list[Dims]:
    return [case.dims for case in shapes.everywhere if case.params == shapes.first.params]


def _stretched(shapes: Shapes, tensor: Tensor) -> Dims:
    """The tensor's own dims as large as any that are tried, and the others as small: the least work for its size."""
    kernel, tried = shapes.kernel, _tried(shapes)
    own = {
        name: max(dims[name] for dims in tried) for name in varied_dims(kernel) if name in tensor.names - {kernel.batch}
    }
    if kernel.route:
        for name in kernel.route.dims[-1].names & own.keys():
            own[name] = max(dims[name] for dims in (*kernel.shapes, *kernel.served))
    return all_moved(kernel, shapes.least.dims, kernel.defaults, own)


def _many_rows(shapes: Shapes, tensor: Tensor, length: int) -> Case | None:
    kernel = shapes.kernel
    dims = _stretched(shapes, tensor)
    for name in sorted(tensor.dims[-1].names & kernel.dims.keys() - {kernel.batch}) if length else ():
        dims = moved_to(kernel, dims, kernel.defaults, name, max(length, dims[name])) or dims
    per_row = indexed_elements(tensor, shapes.batch.sized(dims | kernel.defaults, 1024)) // 1024
    rows = WIDE_OFFSET // max(per_row, 1) + ROWS_PAST_THE_LINE
    case = shapes.with_rows(case_of(kernel, dims, Origin.WIDE, shapes.seed).but(focus=tensor.name), rows)
    is_wide = indexed_elements(tensor, case.values) > WIDE_OFFSET
    return case if is_wide else None


def _many_weights(shapes: Shapes, tensor: Tensor) -> Case | None:
    """Grows the experts where the contract allows it or the kernel cannot tell, then the matrix's listed dims."""
    kernel, varied, name = shapes.kernel, varied_dims(shapes.kernel), tensor.dims[0].text
    dims = shapes.with_rows(case_of(kernel, _stretched(shapes, tensor), Origin.WIDE, 0), 19).dims

    def last_offset() -> int:
        values = {**dims, **kernel.defaults}
        return indexed_elements(tensor, values) // kernel.experts(values) * (kernel.experts(values) - 1)

    if name in dims and (name in varied or (last_offset() < WIDE_OFFSET and not _launch_sees(kernel, name))):
        needed = WIDE_OFFSET * dims[name] // indexed_elements(tensor, {**dims, **kernel.defaults}) + 2
        grown = {**dims, name: clamped(varied[name], needed) if name in varied else needed}
        dims = grown if is_valid(kernel, grown, kernel.defaults) else dims
    growing = [each for each in varied if each != name and each in tensor.names]
    while growing and last_offset() < WIDE_OFFSET:
        smallest = min(growing, key=dims.__getitem__)
        grown = moved_to(kernel, dims, kernel.defaults, smallest, dims[smallest] * 5 // 4 + 1) or dims
        if grown[smallest] <= dims[smallest]:
            growing.remove(smallest)
        else:
            dims = grown
    case = case_of(kernel, dims, Origin.WIDE, shapes.seed).but(focus=tensor.name)
    return case if last_offset() >= WIDE_OFFSET else None


def _launch_sees(kernel: Kernel, dim: str) -> bool:
    if kernel.arrays or any(dim in tensor.names for tensor in kernel.scratch.values()):  # an array knows its shape
        return True
    for launcher in (kernel.setup, kernel.launch):
        if isinstance(launcher, Function):
            return True
        if any(dim in expression.names for launch in launcher for expression in launch.expressions):
            return True
    return False
