"""Deals jobs out to workers. A lane is a run of jobs that share compiled code or inputs, so one worker keeps it."""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from contract.cases.batch import Batch
from contract.cases.case import Origin, SanitizerTool
from contract.gates.checklist import Ledger
from contract.gates.tasks import Job
from contract.runner.room import bytes_needed, is_oversized

MIN_JOBS_TO_SPLIT = 24

Work = tuple[Ledger, Job]


@dataclass(eq=False)
class Lane:
    family: str
    """The forms of one operation, which share inputs and references."""
    work: deque[Work] = field(default_factory=deque)
    may_split: bool = False
    is_gpu_sized: bool = False
    launches: bool = True


class Dealer:
    def __init__(self, ledgers: Sequence[Ledger], launchers: int, large: int) -> None:
        """Only workers numbered below `launchers` launch kernels, and only those below `large` GPU-sized cases."""
        self._launchers, self._large = launchers, large
        self._open: list[Lane] = []
        self._held: dict[int, Lane] = {}
        self._last_family: dict[int, str] = {}
        gpu_sized: list[Work] = []
        compiles = []
        sanitized: dict[SanitizerTool, list[Lane]] = {tool: [] for tool in SanitizerTool}
        for ledger in ledgers:
            kernel = ledger.kernel
            family = kernel.label if kernel.is_control else (kernel.same_as or kernel).label
            work = [(ledger, job) for job in ledger.jobs if job.index not in ledger.outcomes]
            gpu_sized += [each for each in work if each[1].needs_gpu]
            small = [each for each in work if not each[1].needs_gpu and not each[1].case.sanitizer]
            launching = deque(each for each in small if each[1].task.launches)
            self._open.append(Lane(family, launching, may_split=not kernel.is_control))
            compiling = deque(each for each in small if not each[1].task.launches)
            compiles.append(Lane("", compiling, launches=False))
            for tool, lanes in sanitized.items():
                lanes.append(Lane(tool.name, deque(each for each in work if each[1].case.sanitizer is tool)))
        by_weights = itertools.groupby(sorted(gpu_sized, key=_sharing_order), key=lambda work: _sharing_order(work)[0])
        first = [Lane("", deque(work), is_gpu_sized=True) for _, work in by_weights]
        last = itertools.chain(*sanitized.values())  # a change of tool costs a new worker
        self._open = [lane for lane in [*first, *self._open, *compiles, *last] if lane.work]

    def next_for(self, worker: int) -> Work | None:
        while lane := self._lane_for(worker):
            ledger, job = lane.work.popleft()
            if not ledger.settle(job):
                return ledger, job
        return None

    def _lane_for(self, worker: int) -> Lane | None:
        lane = self._held.pop(worker, None)
        if not lane or not lane.work:
            lane = self._claim(worker) or _split_off(self._held.values() if worker < self._launchers else ())
        if lane:
            self._held[worker], self._last_family[worker] = lane, lane.family
        return lane

    def _claim(self, worker: int) -> Lane | None:
        if not self._open:
            return None
        mine, others = self._last_family.get(worker), {lane.family for lane in self._held.values()}

        def preference(lane: Lane) -> tuple[bool, bool, bool]:
            return not lane.is_gpu_sized, not (lane.family and lane.family == mine), lane.family in others - {""}

        def may_take(lane: Lane) -> bool:
            return worker < self._large if lane.is_gpu_sized else worker < self._launchers or not lane.launches

        lane = min(filter(may_take, self._open), key=preference, default=None)
        if lane:
            self._open.remove(lane)
        return lane


def _split_off(held: Iterable[Lane]) -> Lane | None:
    longest = max((lane for lane in held if lane.may_split), key=lambda lane: len(lane.work), default=None)
    if longest is None or len(longest.work) < MIN_JOBS_TO_SPLIT:
        return None
    back_half = [longest.work.pop() for _ in range(len(longest.work) // 2)]
    return Lane(longest.family, deque(reversed(back_half)), may_split=True)


def _sharing_order(work: Work) -> tuple:
    """Jobs with the same weights, and then the same inputs, go together.

    `wide` goes first: it needs the GPU's memory to itself, and little of the host, which is busy compiling then.
    Controls go late, since most are red by then. The very largest cases go last, when other workers can be let go.
    """
    (ledger, job), kernel = work, work[0].kernel
    inputs = [(tensor.type, tensor.shape(Batch(kernel).sized(job.case.values, 1))) for tensor in kernel.inputs.values()]
    weights = job.case.pattern if job.case.pattern in ("exact", "cancelling") else ""
    family = (kernel.same_as or kernel).label
    is_last = is_oversized(bytes_needed(kernel, job))
    lane = (is_last, kernel.is_control, job.case.origin is not Origin.WIDE, job.case.origin, inputs, weights)
    return lane, job.case.rows, job.case.id, family, ledger.kernel.same_as is not None
