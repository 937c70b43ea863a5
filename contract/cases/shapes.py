"""The shapes that a kernel is tried at: declared, edges, corners and option combinations."""

import copy
import functools
from collections.abc import Iterable, Iterator, Sequence

from contract.cases.batch import Batch
from contract.cases.case import Case, Origin, buffer_bytes, case_of, distinct
from contract.cases.edges import alignment_sizes, all_moved, edge_sizes, is_valid, moved_to, ragged_size, varied_dims
from contract.cases.key_patterns import score_count
from contract.cases.patterns import activations, has_matrix
from contract.spec.model import Dims, Kernel
from contract.spec.tensors import Values

MAX_HOST_EDGE_BYTES, MAX_HOST_SCORES = 64 << 20, 1 << 26
MAX_HOST_CROWDED_BYTES, MAX_CROWDED_BYTES = 16 << 20, 1 << 30
MANY_ROWS = 19
BUSY_ROWS = 67
"""More than a usual tile, and prime."""
MOST_ROWS = 1025
LONG_TILES = 9
AWKWARD_EXPERT_COUNTS = (60, 384, 1025)
"""Not a multiple of a warp; past a byte and no power of two; past the threads of a block."""
ODD_ROUTINGS = {"duplicates": "duplicate", "unrouted": "unrouted", "total": "foreign"}


class Shapes:
    """Cases of dense values, for the checks to vary."""

    def __init__(self, kernel: Kernel, seed: int) -> None:
        self.kernel, self.seed = kernel, seed
        self.branches: list[Case] = []
        self.by_check: dict[str, list[Case]] = {}
        """The cases of the checks that have been listed."""
        self._branched = self
        self.batch = Batch(kernel)
        self.with_rows = self.batch.with_rows
        self.declared = [case_of(kernel, dims, Origin.SHAPE, seed) for dims in kernel.shapes]
        self.served = [case_of(kernel, dims, Origin.SERVED, seed) for dims in kernel.served]
        self.first = next((case for case in self.declared if min(case.dims.values(), default=1)), self.declared[0])

    def with_branches(self, branches: Sequence[Case]) -> "Shapes":
        """With the sizes at which the kernel's code takes another path, once a worker has found them."""
        if not branches:
            return self
        if self._branched.branches != list(branches):
            self._branched = branched = copy.copy(self)
            branched.branches, branched.by_check = list(branches), {}
            vars(branched).pop("everywhere", None)  # nothing else that is kept depends on them
        return self._branched

    @functools.cached_property
    def edges(self) -> list[Case]:
        kernel, first = self.kernel, self.first
        found = (
            moved_to(kernel, first.dims, first.params, name, size)
            for name, dim in varied_dims(kernel).items()
            for size in edge_sizes(dim, first.dims[name])
        )
        return self._new([self._derived(dims, Origin.EDGE) for dims in found if dims])

    @functools.cached_property
    def alignments(self) -> list[Case]:
        """For each dim that lies along memory, a size of each alignment."""
        kernel, first, cases = self.kernel, self.first, []
        along_memory = {name for tensor in kernel.tensors.values() for name in tensor.dims[-1].names} - {kernel.batch}
        for name, dim in varied_dims(kernel).items():
            for size in alignment_sizes(dim, first.dims[name]) if name in along_memory else ():
                if is_valid(kernel, first.dims | {name: size}, first.params):
                    cases.append(self._derived(first.dims | {name: size}, Origin.EDGE))
        return [case for case in self._new(cases) if not case.is_large]

    @functools.cached_property
    def crowded(self) -> list[Case]:
        """More blocks than a block has threads, on rows that take several passes. A mistaken stride shows only then."""
        if has_matrix(self.kernel, self.first) or self.kernel.ragged:
            return []
        longest = [case for case in self.edges if any(case.dims[n] == dim.max for n, dim in self.kernel.dims.items())]
        bases = [self.with_rows(case, MOST_ROWS + 2) for case in [self.ragged, *longest]]
        is_small = [buffer_bytes(self.kernel, case.values) <= MAX_HOST_CROWDED_BYTES for case in bases]
        cases = [
            case.but(origin=Origin.EDGE if small else Origin.LARGE_EDGE)
            for case, small in zip(bases, is_small, strict=True)
        ]
        return [
            case
            for case in cases
            if case.rows > MOST_ROWS and buffer_bytes(self.kernel, case.values) <= MAX_CROWDED_BYTES
        ]

    @functools.cached_property
    def least(self) -> Case:
        sizes = {name: max(dim.min, dim.step) for name, dim in varied_dims(self.kernel).items()}
        return self._derived(all_moved(self.kernel, self.first.dims, self.first.params, sizes), Origin.CORNER)

    @functools.cached_property
    def least_but_one(self) -> list[Case]:
        """A dim that picks another path, while the rest is so small that a grid may round down to nothing."""
        kernel, least = self.kernel, self.least
        sizes = {name: dim.max or self.ragged.dims[name] for name, dim in varied_dims(kernel).items()}
        found = (moved_to(kernel, least.dims, least.params, name, size) for name, size in sizes.items())
        return self._new([self._derived(dims, Origin.CORNER) for dims in found if dims])

    @functools.cached_property
    def ragged(self) -> Case:
        """Every dim with a partial last tile at once: some faults need two edges to meet."""
        return self._ragged_from(self.first)

    def _ragged_from(self, base: Case) -> Case:
        sizes = {name: ragged_size(dim, self.first.dims[name]) for name, dim in varied_dims(self.kernel).items()}
        case = self._derived(all_moved(self.kernel, base.dims, base.params, sizes), Origin.CORNER)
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
        slots = {dim: self.first.dims[dim] for dim in route.dims[-1].names & kernel.dims.keys() - {kernel.batch}}
        cases = []
        for count in AWKWARD_EXPERT_COUNTS:
            case = self._derived(all_moved(kernel, least.dims, least.params, {name: count, **slots}), Origin.EDGE)
            if case.dims[name] == count and kernel.dims[name].allows(count):
                cases.append(self.with_rows(case, count * 3 // (2 * max(kernel.slots(case.values), 1))))
        return cases

    @property
    def odd_routings(self) -> list[Case]:
        options = self.kernel.route.values if self.kernel.route else Values()
        declared = [routing for key, routing in ODD_ROUTINGS.items() if options.option(key, self.first.values, 0)]
        bases = [self.with_rows(case, rows) for case in self.main for rows in (1, max(MANY_ROWS, case.rows))]
        return [case.but(routing=routing) for routing in declared for case in [*bases, *self.branches]]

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
            if name != kernel.batch and size and any(dims[name] >= size for dims in kernel.served):
                short = self.with_rows(self.least, 3)
                cases.append(self._derived(all_moved(kernel, short.dims, short.params, {name: size}), Origin.EDGE))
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
        return distinct([*self.declared, *self.options, *derived, *self.served, *self.branches])

    def busy(self, case: Case) -> Case:
        return self.with_rows(case, max(BUSY_ROWS, 2 * (self.batch.dim.tile or 0) + 3))

    def cancelling(self, cases: Iterable[Case]) -> list[Case]:
        """With the inputs on which a change in the order of a sum is most likely to reach an output."""
        return [case.but(pattern="cancelling") if activations(self.kernel) else case for case in cases]

    @functools.cached_property
    def option_values(self) -> set[str]:
        return {repr(case.values) for case in self.options}

    def _with_options(self, params: dict) -> Iterator[Case]:
        for base in self.main:
            if is_valid(self.kernel, base.dims, params):
                yield case_of(self.kernel, base.dims, Origin.OPTION, self.seed, params)
        for rows in (1, 2, max(MANY_ROWS, self.ragged.rows)):
            yield from filter(None, [self._option_at(params, rows)])

    def _option_at(self, params: dict, rows: int) -> Case | None:
        for base in (self.first, *self.declared, *self.edges):
            dims = self.batch.nearest(base.dims, params, rows)
            if dims and not base.is_large and is_valid(self.kernel, dims, params):
                return case_of(self.kernel, dims, Origin.OPTION, self.seed, params)
        return None

    def _derived(self, dims: Dims, origin: Origin) -> Case:
        case = case_of(self.kernel, dims, origin, self.seed)
        limit = max(MAX_HOST_EDGE_BYTES, 4 * buffer_bytes(self.kernel, self.first.values))
        is_large = buffer_bytes(self.kernel, case.values) > limit or self.has_too_many_scores(case)
        return case.but(origin=Origin.LARGE_EDGE) if is_large else case

    def has_too_many_scores(self, case: Case) -> bool:
        """For a host, whose reference would take tens of seconds."""
        return score_count(self.kernel, case) > max(MAX_HOST_SCORES, 4 * score_count(self.kernel, self.first))

    def _new(self, cases: list[Case]) -> list[Case]:
        declared = {case.id for case in self.declared}
        return [case for case in distinct(cases) if case.id not in declared]


@functools.lru_cache(maxsize=256)
def shapes_of(kernel: Kernel, seed: int) -> Shapes:
    return Shapes(kernel, seed)


def is_option(kernel: Kernel, case: Case) -> bool:
    """Also true of the default combination's cases, which may go by another origin."""
    return case.origin is Origin.OPTION or repr(case.values) in shapes_of(kernel, case.seed).option_values
