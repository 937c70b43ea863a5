"""A contract as typed records. Everything here is plain data that can be sent to a worker."""

import functools
import itertools
import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from contract.errors import Location
from contract.spec.expressions import Expression
from contract.spec.functions import Function
from contract.spec.python_edits import PythonEdits
from contract.spec.sources import Source
from contract.spec.storage import Layout, offsets_and_tables, stored_tensors
from contract.spec.tensors import DEFAULT_BATCH, Tensor

Dims = dict[str, int]
Params = dict[str, bool | int | float | str]


@dataclass(frozen=True)
class Dim:
    tile: int | None = None
    step: int = 1
    min: int = 1
    max: int | None = None

    def allows(self, size: int) -> bool:
        return size % self.step == 0 and size >= self.min and (self.max is None or size <= self.max)


@dataclass(frozen=True)
class Chunks:
    along: str
    context: str | None = None
    states: tuple[tuple[str, str], ...] = ()
    """Each input that is carried from piece to piece, with the output that it is taken from."""


@dataclass(frozen=True)
class LaunchSpec:
    entry: tuple[str | Expression, ...]
    grid: tuple[Expression, ...]
    block: tuple[Expression, ...]
    args: tuple[Expression, ...]
    shared: Expression
    where: Location = field(compare=False, repr=False)
    cluster: tuple[Expression, ...] = ()

    @property
    def expressions(self) -> list[Expression]:
        in_entry = [piece for piece in self.entry if isinstance(piece, Expression)]
        return [*in_entry, *self.grid, *self.block, *self.cluster, self.shared, *self.args]


@dataclass(frozen=True)
class CallSpec:
    function: tuple[str | Expression, ...]
    args: tuple[Expression, ...]
    where: Location = field(compare=False, repr=False)

    def __str__(self) -> str:
        return "".join(piece if isinstance(piece, str) else f"{{{piece.text}}}" for piece in self.function)

    @property
    def expressions(self) -> list[Expression]:
        return [*(piece for piece in self.function if isinstance(piece, Expression)), *self.args]


STREAM = "stream"
Steps = tuple[LaunchSpec | CallSpec, ...] | Function


def filled_in(name: tuple[str | Expression, ...], values: Mapping[str, Any]) -> str:
    """A C++ name such as `gemm<{k}>`, at these dims and params."""
    pieces = [piece if isinstance(piece, str) else piece(values) for piece in name]
    return "".join(str(piece).lower() if isinstance(piece, bool) else str(piece) for piece in pieces)


@dataclass(frozen=True, eq=False)
class Kernel:
    set: str
    name: str
    where: Location
    source: Source | None
    arrays: str | None
    reference: Function | None
    rule: Function | None
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    scratch: dict[str, Tensor]
    params: dict[str, tuple[Any, ...]]
    setup: Steps
    launch: Steps
    shapes: tuple[Dims, ...]
    served: tuple[Dims, ...]
    over_cap: tuple[Dims, ...]
    dims: dict[str, Dim]
    require: tuple[Expression, ...]
    skip: str | None
    live: str | None
    layout: dict[str, Layout]
    streams: tuple[str, ...]
    known: dict[str, str]
    waive: dict[str, str]
    assume: dict[str, Any]
    keeps_subnormals: bool
    tolerance: dict[str, float] | None
    targets: tuple[str, ...]
    batch: str = DEFAULT_BATCH
    """The dim along which results are independent. cases/batch.py works along it."""
    derived: dict[str, Tensor] = field(default_factory=dict)
    unordered: dict[str, str] = field(default_factory=dict)
    ragged: dict[str, str] = field(default_factory=dict)
    """Each dim whose size differs from row to row, with the input that holds its lengths."""
    chunks: Chunks | None = None
    same_as: "Kernel | None" = None
    is_control: bool = False
    edits: PythonEdits = field(default_factory=PythonEdits)
    """What a control or a mutant changes in the Python that the launcher runs."""
    dependency_log: Path | None = None
    """Where a worker notes what it reads for this kernel, so that the result can be reused."""
    identity: uuid.UUID = field(default_factory=uuid.uuid4)
    """Lets a worker recognise a kernel that it was sent before."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def label(self) -> str:
        return f"{self.set}/{self.name}"

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.scratch, **self.derived, **self.outputs, **self.inputs}

    @property
    def stored(self) -> "Kernel":
        """As its launcher sees it: with packed tensors, pools, offsets and tables, and nothing ragged."""
        return self._stored if self.ragged else self

    @functools.cached_property
    def _stored(self) -> "Kernel":
        inputs = stored_tensors(self.inputs, self.layout) | offsets_and_tables(self.tensors, self.layout)
        outputs, identity = stored_tensors(self.outputs, self.layout), uuid.uuid5(self.identity, "stored")
        return replace(self, inputs=inputs, outputs=outputs, ragged={}, chunks=None, identity=identity)

    @property
    def calls(self) -> list[CallSpec]:
        declared = [steps for steps in (self.setup, self.launch) if not isinstance(steps, Function)]
        return [step for steps in declared for step in steps if isinstance(step, CallSpec)]

    @property
    def route(self) -> Tensor | None:
        if self.skip:
            return self.inputs[self.skip]
        return next((tensor for tensor in self.inputs.values() if tensor.values.kind == "route"), None)

    @property
    def indices(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs.values() if tensor.values.kind == "index"]

    @property
    def is_sliceable(self) -> bool:
        """Whether some rows of the inputs make a call of their own."""
        return not self.whole_batch_inputs

    @property
    def whole_batch_inputs(self) -> list[Tensor]:
        """Those that follow the batch and are not made of rows, and those whose values name its rows."""
        return [
            tensor
            for tensor in self.inputs.values()
            if (tensor.follows_batch and not tensor.has_rows)
            or (tensor.values.kind in ("index", "integers") and self.batch in tensor.values.arguments[-1].names)
        ]

    @property
    def row_outputs(self) -> list[str]:
        """The outputs in which a row must keep its bytes, in any batch."""
        names = [name for name, tensor in self.outputs.items() if tensor.has_rows and name not in self.unordered]
        return names if self.is_sliceable else []

    @property
    def has_row_outputs(self) -> bool:
        return bool(self.row_outputs)

    @property
    def batched_names(self) -> list[str]:
        """The batch's dim and the tensors whose size follows it. `setup` may use none of them."""
        return [self.batch, *(name for name, tensor in self.tensors.items() if tensor.follows_batch)]

    def promises(self, check: str) -> bool:
        return check not in self.known and check not in self.waive

    @property
    def combinations(self) -> list[Params]:
        """Every combination of the options, the default first."""
        return [dict(zip(self.params, values, strict=True)) for values in itertools.product(*self.params.values())]

    @property
    def defaults(self) -> Params:
        return {name: values[0] for name, values in self.params.items()}

    def experts(self, values: Mapping[str, Any]) -> int:
        assert self.route is not None
        return self.route.values.arguments[0].size(values)

    def first_expert(self, values: Mapping[str, Any]) -> int:
        """The id of the first expert whose weights are here: above 0 in a shard."""
        assert self.route is not None
        return self.route.values.option("first", values, 0)

    @property
    def extra_scalars(self) -> list[str]:
        """What a launch is given beyond the dims and params."""
        live = [self.live] if self.live and self.live not in self.inputs else []
        strides = [layout.stride for layout in self.layout.values() if layout.stride]
        return [*(["skip"] if self.skip else []), *live, *strides]

    def slots(self, values: Mapping[str, Any]) -> int:
        """Routed rows for each row."""
        return slots_of(self.route, values) if self.route else 1

    def is_per_expert(self, tensor: Tensor) -> bool:
        return self.route is not None and tensor.dims[0] == self.route.values.arguments[0] and tensor is not self.route

    def problem_at(self, values: Mapping[str, Any]) -> str | None:
        """Why these dims and params are not a valid case, if they are not."""
        for condition in self.require:
            if not condition(values):
                return f"it breaks the requirement `{condition.text}`"
        for layout in self.layout.values():
            if layout.page and layout.page.size(values) < 1:
                return f"a page has {layout.page.size(values)} positions"
        for tensor in self.tensors.values():
            if problem := tensor.problem_at(values):
                return problem
            if tensor.values.kind == "integers" and tensor.values.arguments[0](values) >= tensor.values.arguments[1](
                values
            ):
                return f"the range of `{tensor.name}` is empty"
            if tensor.values.kind == "index" and (problem := _problem_of_index(tensor, values)):
                return problem
            if tensor.values.kind == "route":
                slots, experts = slots_of(tensor, values), tensor.values.arguments[0].size(values)
                if slots > experts:
                    return f"`{tensor.name}` needs {slots} distinct ids a row, from only {experts} experts"
                first = tensor.values.option("first", values, 0)
                if first + experts > tensor.values.option("total", values, first + experts):
                    return f"the shard of `{tensor.name}` ends past its total"
                if tensor.values.option("total", values, first + experts) - 1 > tensor.format.largest:
                    return f"`{tensor.name}` is {tensor.type}, which cannot name {experts} experts"
        return None


def _problem_of_index(tensor: Tensor, values: Mapping[str, Any]) -> str | None:
    count, size = math.prod(tensor.shape(values)), tensor.values.arguments[0].size(values)
    if size < (min(count, 1) if tensor.values.option("duplicates", values, 0) else count):
        return f"`{tensor.name}` needs {count} distinct positions, from only {size}"
    if size - 1 > tensor.format.largest:
        return f"`{tensor.name}` is {tensor.type}, which cannot name {size} positions"
    if tensor.values.option("ignored", values, 0) and tensor.format.least >= 0:
        return f"`{tensor.name}` is {tensor.type}, which cannot hold -1"
    return None


def slots_of(route: Tensor, values: Mapping[str, Any]) -> int:
    if len(route.dims) == 1 and route.has_rows:
        return route.entries_per_row(values)
    return route.dims[-1].size(values)


@dataclass(frozen=True, eq=False)
class Control:
    kernel: Kernel
    of: Kernel
    expect: str
    by: str | None


@dataclass(frozen=True)
class KernelSet:
    name: str
    kernels: dict[str, Kernel]
    controls: dict[str, Control]


@dataclass(frozen=True)
class Equivalent:
    """A mutant that the contract declares to be no bug."""

    file: Path
    old: str
    new: str
    reason: str
    sets: tuple[str, ...]
    where: Location


@dataclass(frozen=True)
class Contract:
    file: Path
    sets: dict[str, KernelSet]
    equivalents: tuple[Equivalent, ...] = ()
