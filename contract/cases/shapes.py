"""The shapes that a kernel is tried at: declared, edges, corners and option combinations."""

import functools
from collections.abc import Iterator

from contract.cases.case import Case, buffer_bytes, distinct
from contract.cases.sizes import all_moved, edge_sizes, is_valid, moved_to, ragged_size, varied_dims
from contract.spec.model import Dims, Kernel
from contract.spec.tensors import ROWS, Values

MAX_HOST_EDGE_BYTES = 64 << 20
MANY_ROWS = 19
LONG_TILES = 9
AWKWARD_EXPERT_COUNTS = (60, 384, 1025)
"""Not a multiple of a warp; past a byte and no power of two; past the threads of a block."""
ODD_ROUTINGS = {"duplicates": "duplicate", "unrouted": "unrouted", "total": "foreign"}


class Shapes:
    """Cases of dense values, for the checks to vary."""

    def __init__(self, kernel: Kernel, seed: int) -> None:
        self.kernel, self.seed = kernel, seed
        self.declared = [Case(dims, kernel.defaults, "shape", seed) for dims in kernel.shapes]
        self.served = [Case(dims, kernel.defaults, "served", seed) for dims in kernel.served]
        self.first = next((case for case in self.declared if min(case.dims.values(), default=1)), self.declared[0])

    @functools.cached_property
    def edges(self) -> list[Case]:
        kernel, first = self.kernel, self.first
        found = (
            moved_to(kernel, first.dims, first.params, name, size)
            for name, dim in varied_dims(kernel).items()
            for size in edge_sizes(dim, first.dims[name])
        )
        return self._new([self._derived(dims, "edge") for dims in found if dims])

    @functools.cached_property
    def least(self) -> Case:
        sizes = {name: max(dim.min, dim.step) for name, dim in varied_dims(self.kernel).items()}
        return self._derived(all_moved(self.kernel, self.first.dims, self.first.params, sizes), "corner")

    @functools.cached_property
    def ragged(self) -> Case:
        """Every dim with a partial last tile at once: some faults need two edges to meet."""
        return self._ragged_from(self.first)

    def _ragged_from(self, base: Case) -> Case:
        sizes = {name: ragged_size(dim, self.first.dims[name]) for name, dim in varied_dims(self.kernel).items()}
        case = self._derived(all_moved(self.kernel, base.dims, base.params, sizes), "corner")
        return base if case.is_large else case

    @functools.cached_property
    def options(self) -> list[Case]:
        """Each legal combination at the declared shapes, at the ragged one, and at one, two and many rows."""
        if len(self.kernel.combinations) == 1:
            return []
        return distinct([case for params in self.kernel.combinations for case in self._with_options(params)])

    @functools.cached_property
    def expert_counts(self) -> list[Case]:
        """Many tiny experts, each with a row or two, where the contract lets their number vary."""
        kernel, least, route = self.kernel, self.least, self.kernel.route
        if route is None or (name := route.values.arguments[0].text) not in kernel.dims:
            return []
        slots = {dim: self.first.dims[dim] for dim in route.dims[-1].names & kernel.dims.keys() - {ROWS}}
        cases = []
        for count in AWKWARD_EXPERT_COUNTS:
            case = self._derived(all_moved(kernel, least.dims, least.params, {name: count, **slots}), "edge")
            if case.dims[name] == count and kernel.dims[name].allows(count):
                cases.append(self.with_rows(case, count * 3 // (2 * max(kernel.slots(case.values), 1))))
        return cases

    @property
    def odd_routings(self) -> list[Case]:
        options = self.kernel.route.values if self.kernel.route else Values()
        declared = [routing for key, routing in ODD_ROUTINGS.items() if options.option(key, self.first.values, 0)]
        bases = [self.with_rows(case, rows) for case in self.main for rows in (1, max(MANY_ROWS, case.rows))]
        return [case.but(routing=routing) for routing in declared for case in bases]

    @functools.cached_property
    def options_at_many_rows(self) -> list[Case]:
        rows, combinations = max(MANY_ROWS, self.ragged.rows), self.kernel.combinations if self.options else []
        return [case for params in combinations if (case := self._option_at(params, rows))]

    @functools.cached_property
    def long_edges(self) -> list[Case]:
        """Enough tiles for a ring of prefetches to wrap round twice, where a served shape is that long."""
        kernel, cases = self.kernel, []
        for name, dim in varied_dims(kernel).items():
            size = dim.tile and LONG_TILES * dim.tile + dim.step
            if name != ROWS and size and any(dims[name] >= size for dims in kernel.served):
                short = self.with_rows(self.least, 3)
                cases.append(self._derived(all_moved(kernel, short.dims, short.params, {name: size}), "edge"))
        return cases

    @property
    def main(self) -> list[Case]:
        """Where the costlier patterns are tried."""
        return distinct([*self.declared, self.ragged])

    @functools.cached_property
    def everywhere(self) -> list[Case]:
        derived = [
            *self.edges,
            *self.long_edges,
            self.least,
            self.ragged,
            *map(self._ragged_from, self.declared),
            *self.expert_counts,
            *self.odd_routings,
        ]
        return distinct([*self.declared, *self.options, *derived, *self.served])

    def with_rows(self, case: Case, rows: int) -> Case:
        """The case at the nearest valid row count."""
        dims = moved_to(self.kernel, case.dims, case.params, ROWS, rows) if ROWS in case.dims else None
        return case.resized(**dims) if dims else case

    @functools.cached_property
    def option_values(self) -> set[str]:
        return {repr(case.values) for case in self.options}

    def _with_options(self, params: dict) -> Iterator[Case]:
        for base in self.main:
            if is_valid(self.kernel, base.dims, params):
                yield Case(base.dims, params, "option", self.seed)
        for rows in (1, 2, max(MANY_ROWS, self.ragged.rows)):
            yield from filter(None, [self._option_at(params, rows)])

    def _option_at(self, params: dict, rows: int) -> Case | None:
        for base in (self.first, *self.declared, *self.edges):
            dims = moved_to(self.kernel, base.dims, params, ROWS, rows) if ROWS in base.dims else base.dims
            if dims and not base.is_large and is_valid(self.kernel, dims, params):
                return Case(dims, params, "option", self.seed)
        return None

    def _derived(self, dims: Dims, origin: str) -> Case:
        case = Case(dims, self.kernel.defaults, origin, self.seed)
        limit = max(MAX_HOST_EDGE_BYTES, 4 * buffer_bytes(self.kernel, self.first.values))
        return case.but(origin="large edge") if buffer_bytes(self.kernel, case.values) > limit else case

    def _new(self, cases: list[Case]) -> list[Case]:
        declared = {case.id for case in self.declared}
        return [case for case in distinct(cases) if case.id not in declared]


@functools.lru_cache(maxsize=256)
def shapes_of(kernel: Kernel, seed: int) -> Shapes:
    return Shapes(kernel, seed)


def is_option(kernel: Kernel, case: Case) -> bool:
    """Also true of the default combination's cases, which may go by another origin."""
    return case.origin == "option" or repr(case.values) in shapes_of(kernel, case.seed).option_values
