"""Runs jobs on worker processes until none is left."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from contract.cases.case import Case
from contract.devices.machine import Machine
from contract.errors import NoVerdict
from contract.gates.checklist import Checklist
from contract.gates.findings import Answer, Outcome, Status
from contract.gates.tasks import Job, Query
from contract.runner.scheduler import Scheduler, Work
from contract.runner.worker_pool import WorkerPool
from contract.spec.model import Kernel

DEFAULT_TIMEOUT = {"cuda": 30.0, "cpu": 120.0}

Key = TypeVar("Key")
Result = TypeVar("Result")
Script = Generator[tuple[Kernel, Job], Outcome, Result]
"""Work whose next job depends on the last outcome."""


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

    def run(
        self, checklists: Sequence[Checklist], on_progress: Callable[[], None] = lambda: None
    ) -> Iterator[Checklist]:
        """Yields each checklist as its last job ends."""
        workers = self._workers
        scheduler, unfinished = Scheduler(checklists, workers.launchers, workers.large), list(checklists)
        busy: dict[int, Work] = {}
        while unfinished:
            for slot in range(workers.size):
                if slot not in busy and (work := scheduler.next_for(slot)):
                    busy[slot] = work
                    workers.give(slot, work[0].kernel, work[1])
            finished = [checklist for checklist in unfinished if not checklist.pending]
            unfinished = [checklist for checklist in unfinished if checklist.pending]
            yield from finished
            for slot, outcome in workers.outcomes() if busy else ():
                if outcome.status is Status.ERROR:
                    raise NoVerdict(outcome.reason)
                checklist, job = busy.pop(slot)
                checklist.record(job, outcome)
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
