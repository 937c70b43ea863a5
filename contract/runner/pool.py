"""Runs jobs on worker processes until none is left."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, TypeVar

from contract.backends.probe import Machine
from contract.errors import NoVerdict
from contract.gates.findings import Outcome
from contract.runner.lanes import Dealer, Work
from contract.runner.ledger import Job, Ledger
from contract.runner.process import Worker
from contract.runner.sanitizer import SANITIZED
from contract.spec.model import Kernel

DEFAULT_TIMEOUT = {"cuda": 30.0, "cpu": 120.0}
MOST_WORKERS = {"cuda": 8, "cpu": 16}

Key = TypeVar("Key")
Result = TypeVar("Result")
Script = Generator[tuple[Kernel, Job], Outcome, Result]
"""Work whose next job depends on the last outcome."""


def default_jobs(machine: Machine) -> int:
    return min(len(os.sched_getaffinity(0)), MOST_WORKERS[machine.backend]) if machine.is_shareable else 1


class Pool:
    """A context manager: leaving it, for any reason, ends every worker."""

    def __init__(self, machine: Machine, jobs: int | None = None, timeout: float | None = None) -> None:
        self._machine, self._size = machine, jobs or default_jobs(machine)
        self._timeout = timeout or DEFAULT_TIMEOUT[machine.backend]
        self._workers: dict[int, Worker] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers.values():
            worker.stop()
        for worker in self._workers.values():
            worker.wait()
        self._workers.clear()

    def run(self, ledgers: Sequence[Ledger], on_progress: Callable[[], None] = lambda: None) -> Iterator[Ledger]:
        """Yields each ledger as its last job ends."""
        dealer, unfinished = Dealer(ledgers), list(ledgers)
        busy: dict[int, Work] = {}
        while unfinished:
            for slot in range(self._size):
                if slot not in busy and (work := dealer.next_for(slot)):
                    busy[slot] = work
                    self._start(slot, work[0].kernel, work[1])
            finished = [ledger for ledger in unfinished if not ledger.pending]
            unfinished = [ledger for ledger in unfinished if ledger.pending]
            yield from finished
            for slot, outcome in self._outcomes(list(busy)):
                if outcome.status == "error":
                    raise NoVerdict(outcome.reason)
                ledger, job = busy.pop(slot)
                ledger.record(job, outcome)
            on_progress()

    def drive(self, scripts: Iterable[tuple[Key, Script[Result]]]) -> Iterator[tuple[Key, Result]]:
        """Gives each script a worker of its own until it returns, and yields what it returned."""
        waiting = iter(scripts)
        running: dict[int, tuple[Key, Script[Result]]] = {}
        answered: list[tuple[int, Any]] = []
        large_queue: deque[tuple[int, Kernel, Job]] = deque()
        large_holder: int | None = None
        while True:
            for slot in range(self._size):
                if slot not in running and (entry := next(waiting, None)):
                    running[slot] = entry
                    answered.append((slot, None))
            if not running:
                return
            for slot, outcome in answered:
                try:
                    kernel, job = running[slot][1].send(outcome)
                except StopIteration as stop:
                    large_holder = None if slot == large_holder else large_holder
                    yield running.pop(slot)[0], stop.value
                    continue
                # One script at a time may fill the GPU's memory.
                if job.needs_gpu and slot != large_holder:
                    large_queue.append((slot, kernel, job))
                else:
                    self._start(slot, kernel, job)
            if large_holder is None and large_queue:
                large_holder = large_queue[0][0]
                self._start(*large_queue.popleft())
            queued = {slot for slot, _, _ in large_queue}
            has_finished_one = any(slot not in running for slot, _ in answered)
            answered = [] if has_finished_one else list(self._outcomes([s for s in running if s not in queued]))

    def _start(self, slot: int, kernel: Kernel, job: Job) -> None:
        self._worker(slot, job.case.twist == SANITIZED).start(kernel, job)

    def _worker(self, slot: int, is_sanitized: bool) -> Worker:
        worker = self._workers.get(slot)
        if worker and (not worker.is_alive or bool(worker.sanitizer) != is_sanitized):
            worker.stop()
            self._workers.pop(slot).wait()
        if slot not in self._workers:
            self._workers[slot] = Worker(self._machine, self._timeout, is_sanitized=is_sanitized)
        return self._workers[slot]

    def _outcomes(self, slots: list[int]) -> Iterator[tuple[int, Outcome]]:
        """Waits until one of these workers has something to say, or has been silent for too long."""
        if not slots:
            return
        workers = [self._workers[slot] for slot in slots]
        soonest = min(worker.next_look for worker in workers)
        ready = wait([worker.connection for worker in workers], max(0.0, soonest - time.monotonic()))
        for slot, worker in zip(slots, workers, strict=True):
            if (worker.connection in ready or time.monotonic() > worker.next_look) and (outcome := worker.poll()):
                yield slot, outcome
