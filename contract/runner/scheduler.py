"""Runs jobs until none is left, choosing each worker's next one so that it keeps its compiled code and its inputs."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from operator import itemgetter
from typing import Any, TypeVar

from contract.cases.batch import Batch
from contract.cases.case import Case, Origin
from contract.devices.machine import Machine
from contract.errors import NoVerdict
from contract.gates.branches import BRANCHES
from contract.gates.checklist import Checklist
from contract.gates.findings import Answer, Outcome, Status
from contract.gates.jobs import Job, Query
from contract.launchers.kinds import kind_of
from contract.runner.gpu_memory import ALONE, bytes_needed, is_oversized
from contract.runner.isolation import users_python
from contract.runner.worker_pool import WorkerPool
from contract.spec.model import Kernel

DEFAULT_TIMEOUT = {"cuda": 30.0, "cpu": 120.0}

Key = TypeVar("Key")
Result = TypeVar("Result")
Script = Generator[tuple[Kernel, Job], Outcome, Result]
"""Work whose next job depends on the last outcome."""
MIN_JOBS_TO_SPLIT = 24
MOST_PASSED_OVER = 32
"""Queues that would have to wait for memory."""

Work = tuple[Checklist, Job]


def ask(kernel: Kernel, query: Query[Answer], case: Case) -> Script[Outcome[Answer]]:
    return (yield kernel, Job(query, case))


class Runner:
    """A context manager: leaving it, for any reason, ends every worker."""

    def __init__(self, machine: Machine, jobs: int | None = None, timeout: float | None = None) -> None:
        self._workers = WorkerPool(machine, jobs, timeout or DEFAULT_TIMEOUT[machine.backend])

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()

    def start_workers(self, kernels: int) -> None:
        """Returns at once. Workers otherwise start with their first job, and it takes them a second or two."""
        self._workers.start_for(kernels)

    def run(
        self, checklists: Sequence[Checklist], on_progress: Callable[[], None] = lambda: None
    ) -> Iterator[Checklist]:
        """Yields each checklist as its last job ends."""
        workers = self._workers
        scheduler, unfinished = Scheduler(checklists, workers), set(checklists)
        busy: dict[int, Work] = {}
        while unfinished:
            for slot in range(workers.size):
                if slot not in busy and (work := scheduler.next_for(slot)):
                    busy[slot] = work
                    workers.give(slot, work[0].kernel, work[1])
            if scheduler.is_drained and not any(job.task is BRANCHES for _, job in busy.values()):
                workers.let_idle_go()
            finished = [each for each in scheduler.take_changed() if not each.pending and each in unfinished]
            unfinished.difference_update(finished)
            yield from finished
            for slot, outcome in workers.outcomes() if busy else ():
                checklist, job = busy.pop(slot)
                if checklist.scope.counted(job, outcome).status is Status.ERROR:
                    raise NoVerdict(outcome.reason)
                scheduler.record(checklist, job, outcome)
            on_progress()

    def drive(self, scripts: Iterable[tuple[Key, Script[Result]]]) -> Iterator[tuple[Key, Result]]:
        """Gives each script a worker of its own until it returns, and yields what it returned."""
        waiting = iter(scripts)
        running: dict[int, tuple[Key, Script[Result]]] = {}
        answered: list[tuple[int, Any]] = []
        while True:
            for slot in range(self._workers.launchers):
                if slot not in running and (entry := next(waiting, None)):
                    running[slot] = entry
                    answered.append((slot, None))
            if not running:
                return
            for slot, outcome in answered:
                try:
                    self._workers.give(slot, *running[slot][1].send(outcome))
                except StopIteration as stop:
                    yield running.pop(slot)[0], stop.value
            has_finished_one = any(slot not in running for slot, _ in answered)
            answered = [] if has_finished_one else list(self._workers.outcomes())


class Stage(IntEnum):
    """Each after COMPILES needs another kind of worker, and a change of kind costs a new process."""

    GPU_SIZED, LAUNCHES, SEARCHES, COMPILES, EMULATED, OTHER_TARGETS, MEMCHECK, RACECHECK = range(8)

    @property
    def launches(self) -> bool:
        """Whether it needs the run's own device."""
        return self not in (Stage.SEARCHES, Stage.COMPILES, Stage.EMULATED)


@dataclass(eq=False)
class JobQueue:
    """Jobs that share compiled code or inputs."""

    family: str
    """The forms of one operation, which share inputs and references."""
    work: deque[Work] = field(default_factory=deque)
    may_split: bool = False
    stage: Stage = Stage.LAUNCHES
    need: float = ALONE
    """The most GPU memory that a job of it needs, where it may go before a queue that has to wait for memory."""


class Scheduler:
    def __init__(self, checklists: Sequence[Checklist], workers: WorkerPool) -> None:
        self._workers = workers
        self._open: dict[Stage, dict[JobQueue, None]] = {stage: {} for stage in Stage}
        self._open_by_family: dict[str, dict[JobQueue, None]] = defaultdict(dict)
        self._held: dict[int, JobQueue] = {}
        self._last_family: dict[int, str] = {}
        self._changed = dict.fromkeys(checklists)
        self._add([(checklist, checklist.jobs) for checklist in checklists])

    def record(self, checklist: Checklist, job: Job, outcome: Outcome) -> None:
        listed, self._changed[checklist] = len(checklist.jobs), None
        checklist.record(job, outcome)
        if len(checklist.jobs) > listed:
            self._add([(checklist, checklist.jobs[listed:])])

    def take_changed(self) -> list[Checklist]:
        """Those that may have finished since this was last asked."""
        changed, self._changed = self._changed, {}
        return list(changed)

    @property
    def is_drained(self) -> bool:
        """Whether every queue has found a worker. Only a search for branches adds many jobs after that."""
        return not any(self._open.values())

    def next_for(self, worker: int) -> Work | None:
        while queue := self._queue_for(worker):
            checklist, job = queue.work.popleft()
            if not checklist.settle(job):
                return checklist, job
            self._changed[checklist] = None
        return None

    def _add(self, listed: Sequence[tuple[Checklist, list[Job]]]) -> None:
        gpu_sized: list[tuple[tuple, Work]] = []
        for checklist, jobs in listed:
            jobs = [job for job in jobs if job.index not in checklist.outcomes]
            memory = self._workers.gpu_bytes
            gpu_sized += [(_sharing_order(checklist.kernel, j, memory), (checklist, j)) for j in jobs if j.needs_gpu]
            for queue in _queues_of(checklist, [job for job in jobs if not job.needs_gpu]):
                self._open[queue.stage][queue] = self._open_by_family[queue.family][queue] = None
        by_weights = itertools.groupby(sorted(gpu_sized, key=itemgetter(0)), key=lambda each: each[0][0])
        first = [_gpu_sized_queue([work for _, work in group], self._workers.gpu_bytes) for _, group in by_weights]
        self._open[Stage.GPU_SIZED] = dict.fromkeys(first) | self._open[Stage.GPU_SIZED]

    def _queue_for(self, worker: int) -> JobQueue | None:
        queue = self._held.pop(worker, None)
        if not queue or not queue.work:
            held = self._held.values() if worker < self._workers.launchers else ()
            queue = self._claim(worker, Stage.COMPILES) or _split_off(held) or self._claim(worker, max(Stage))
            queue = queue or self._left_over(worker)
        if queue:
            self._held[worker], self._last_family[worker] = queue, queue.family
        return queue

    def _claim(self, worker: int, last: Stage) -> JobQueue | None:
        """A GPU-sized queue; or else one of the worker's last family; or else of a family that no other is at."""
        stages = [
            stage for stage, queues in self._open.items() if queues and stage <= last and self._suits(worker, stage)
        ]
        if not stages:
            return None
        mine, others = self._last_family.get(worker), {queue.family for queue in self._held.values()} - {""}
        choices = itertools.chain(
            self._with_memory(worker) if Stage.GPU_SIZED in stages else (),
            self._open[Stage.GPU_SIZED] if Stage.GPU_SIZED in stages else (),
            (queue for queue in (self._open_by_family[mine] if mine else ()) if queue.stage in stages),
            (queue for stage in stages for queue in self._open[stage] if queue.family not in others),
            self._open[stages[0]],
        )
        queue = next(choices)
        del self._open[queue.stage][queue]
        self._open_by_family[queue.family].pop(queue, None)
        return queue

    def _left_over(self, worker: int) -> JobQueue | None:
        """Large cases leave the GPU idle while their inputs are drawn, so a worker with nothing else to do joins in."""
        if queue := next(self._with_memory(worker), None) if worker < self._workers.launchers else None:
            del self._open[Stage.GPU_SIZED][queue]
        return queue

    def _with_memory(self, worker: int) -> Iterator[JobQueue]:
        first = itertools.islice(self._open[Stage.GPU_SIZED], MOST_PASSED_OVER)
        return (queue for queue in first if self._workers.would_keep_busy(worker, queue.need))

    def _suits(self, worker: int, stage: Stage) -> bool:
        if stage is Stage.GPU_SIZED:
            return worker < self._workers.large
        return worker < self._workers.launchers or not stage.launches


def _gpu_sized_queue(work: list[Work], gpu_bytes: int) -> JobQueue:
    need = max(bytes_needed(checklist.kernel, job, gpu_bytes) for checklist, job in work)
    is_late = work[0][0].kernel.is_control or is_oversized(need, gpu_bytes)
    return JobQueue("", deque(work), stage=Stage.GPU_SIZED, need=ALONE if is_late else need)


def _queues_of(checklist: Checklist, jobs: list[Job]) -> Iterable[JobQueue]:
    kernel, queues = checklist.kernel, dict[tuple[Stage, str], JobQueue]()
    family = kernel.label if kernel.is_control else (kernel.same_as or kernel).label
    # A kernel's branches make more work, so they are looked for first. A control is usually red without them.
    for job in sorted(jobs, key=lambda job: kernel.is_control or job.task is not BRANCHES):
        if tool := job.case.sanitizer:
            key = Stage[tool.name], tool.name
        elif job.case.target:
            key = Stage.OTHER_TARGETS, job.case.target
        elif job.needs_emulator and checklist.scope.has_gpu:
            key = Stage.EMULATED, ""
        elif job.task is BRANCHES:
            key = _place_of_search(checklist, queues) or (Stage.LAUNCHES, family)
        else:
            key = (Stage.LAUNCHES, family) if job.task.launches else (Stage.COMPILES, "")
        if key not in queues:
            queues[key] = JobQueue(key[1], may_split=key[0] is Stage.LAUNCHES and not kernel.is_control, stage=key[0])
        queues[key].work.append((checklist, job))
    return queues.values()


def _place_of_search(checklist: Checklist, queues: Iterable[tuple[Stage, str]]) -> tuple[Stage, str] | None:
    """Where the search for branches needs no device, it need not hold up a worker that has one."""
    if not kind_of(checklist.kernel).plans_ahead:
        return None
    if checklist.kernel.is_control:
        return min((key for key in queues if key[0] <= Stage.EMULATED), default=None)
    return (Stage.SEARCHES, "") if checklist.scope.has_gpu else None


def _split_off(held: Iterable[JobQueue]) -> JobQueue | None:
    longest = max((queue for queue in held if queue.may_split), key=lambda queue: len(queue.work), default=None)
    if longest is None or len(longest.work) < MIN_JOBS_TO_SPLIT:
        return None
    back_half = [longest.work.pop() for _ in range(len(longest.work) // 2)]
    return JobQueue(longest.family, deque(reversed(back_half)), may_split=True)


def _sharing_order(kernel: Kernel, job: Job, gpu_bytes: int) -> tuple:
    """Jobs with the same weights, and then the same inputs, go together, whatever their params.

    Kernels with other Python files do not take turns, since each turn may need a new worker.
    `wide` goes first: it needs the GPU's memory to itself, and little of the host, which is busy compiling then.
    Its shortest sources go first, so that the GPU has work while the others compile.
    Controls go late, since most are red by then. The very largest cases go last, when other workers can be let go.
    """
    case, is_wide = job.case, job.case.origin is Origin.WIDE
    inputs = [(tensor.type, tensor.shape(Batch(kernel).sized(case.values, 1))) for tensor in kernel.inputs.values()]
    weights = case.pattern if case.pattern in ("exact", "cancelling") else ""
    family = (kernel.same_as or kernel).label
    is_last = is_oversized(bytes_needed(kernel, job, gpu_bytes), gpu_bytes)
    source = sum(map(len, kernel.source.files.values())) if is_wide and kernel.source else 0
    queue = (is_last, kernel.is_control, not is_wide, case.origin, source, inputs, weights, users_python(kernel))
    return queue, case.rows, case.but(params={}).id, family, kernel.same_as is not None, case.id
