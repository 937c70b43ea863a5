"""Chooses each worker's next job. The jobs of one queue share compiled code or inputs, so one worker keeps it."""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from contract.cases.batch import Batch
from contract.cases.case import Origin, SanitizerTool
from contract.gates.checklist import Checklist
from contract.gates.tasks import Job
from contract.runner.gpu_memory import bytes_needed, is_oversized

MIN_JOBS_TO_SPLIT = 24

Work = tuple[Checklist, Job]


@dataclass(eq=False)
class JobQueue:
    family: str
    """The forms of one operation, which share inputs and references."""
    work: deque[Work] = field(default_factory=deque)
    may_split: bool = False
    is_gpu_sized: bool = False
    launches: bool = True


class Scheduler:
    def __init__(self, checklists: Sequence[Checklist], launchers: int, large: int) -> None:
        """Only workers numbered below `launchers` launch kernels, and only those below `large` GPU-sized cases."""
        self._launchers, self._large = launchers, large
        self._open: list[JobQueue] = []
        self._held: dict[int, JobQueue] = {}
        self._last_family: dict[int, str] = {}
        gpu_sized: list[Work] = []
        compiles = []
        sanitized: dict[SanitizerTool, list[JobQueue]] = {tool: [] for tool in SanitizerTool}
        for checklist in checklists:
            kernel = checklist.kernel
            family = kernel.label if kernel.is_control else (kernel.same_as or kernel).label
            work = [(checklist, job) for job in checklist.jobs if job.index not in checklist.outcomes]
            gpu_sized += [each for each in work if each[1].needs_gpu]
            small = [each for each in work if not each[1].needs_gpu and not each[1].case.sanitizer]
            launching = deque(each for each in small if each[1].task.launches)
            self._open.append(JobQueue(family, launching, may_split=not kernel.is_control))
            compiling = deque(each for each in small if not each[1].task.launches)
            compiles.append(JobQueue("", compiling, launches=False))
            for tool, queues in sanitized.items():
                queues.append(JobQueue(tool.name, deque(each for each in work if each[1].case.sanitizer is tool)))
        by_weights = itertools.groupby(sorted(gpu_sized, key=_sharing_order), key=lambda work: _sharing_order(work)[0])
        first = [JobQueue("", deque(work), is_gpu_sized=True) for _, work in by_weights]
        last = itertools.chain(*sanitized.values())  # a change of tool costs a new worker
        self._open = [queue for queue in [*first, *self._open, *compiles, *last] if queue.work]

    def next_for(self, worker: int) -> Work | None:
        while queue := self._queue_for(worker):
            checklist, job = queue.work.popleft()
            if not checklist.settle(job):
                return checklist, job
        return None

    def _queue_for(self, worker: int) -> JobQueue | None:
        queue = self._held.pop(worker, None)
        if not queue or not queue.work:
            queue = self._claim(worker) or _split_off(self._held.values() if worker < self._launchers else ())
        if queue:
            self._held[worker], self._last_family[worker] = queue, queue.family
        return queue

    def _claim(self, worker: int) -> JobQueue | None:
        if not self._open:
            return None
        mine, others = self._last_family.get(worker), {queue.family for queue in self._held.values()}

        def preference(queue: JobQueue) -> tuple[bool, bool, bool]:
            return not queue.is_gpu_sized, not (queue.family and queue.family == mine), queue.family in others - {""}

        def may_take(queue: JobQueue) -> bool:
            return worker < self._large if queue.is_gpu_sized else worker < self._launchers or not queue.launches

        queue = min(filter(may_take, self._open), key=preference, default=None)
        if queue:
            self._open.remove(queue)
        return queue


def _split_off(held: Iterable[JobQueue]) -> JobQueue | None:
    longest = max((queue for queue in held if queue.may_split), key=lambda queue: len(queue.work), default=None)
    if longest is None or len(longest.work) < MIN_JOBS_TO_SPLIT:
        return None
    back_half = [longest.work.pop() for _ in range(len(longest.work) // 2)]
    return JobQueue(longest.family, deque(reversed(back_half)), may_split=True)


def _sharing_order(work: Work) -> tuple:
    """Jobs with the same weights, and then the same inputs, go together.

    `wide` goes first: it needs the GPU's memory to itself, and little of the host, which is busy compiling then.
    Controls go late, since most are red by then. The very largest cases go last, when other workers can be let go.
    """
    (checklist, job), kernel = work, work[0].kernel
    inputs = [(tensor.type, tensor.shape(Batch(kernel).sized(job.case.values, 1))) for tensor in kernel.inputs.values()]
    weights = job.case.pattern if job.case.pattern in ("exact", "cancelling") else ""
    family = (kernel.same_as or kernel).label
    is_last = is_oversized(bytes_needed(kernel, job))
    queue = (is_last, kernel.is_control, job.case.origin is not Origin.WIDE, job.case.origin, inputs, weights)
    return queue, job.case.rows, job.case.id, family, checklist.kernel.same_as is not None
