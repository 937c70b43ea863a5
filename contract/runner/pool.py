"""Runs ledgers' jobs on worker processes until none is left."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait

from contract.backends.probe import Machine
from contract.runner.lanes import Dealer, Work
from contract.runner.ledger import Ledger
from contract.runner.process import Worker
from contract.runner.sanitizer import SANITIZED

DEFAULT_TIMEOUT = {"cuda": 30.0, "cpu": 120.0}
MOST_WORKERS = {"cuda": 8, "cpu": 16}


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
                    self._worker(slot, work[1].case.twist == SANITIZED).start(work[0].kernel, work[1])
            finished = [ledger for ledger in unfinished if not ledger.pending]
            unfinished = [ledger for ledger in unfinished if ledger.pending]
            yield from finished
            if busy:
                self._collect(busy)
                on_progress()

    def _worker(self, slot: int, is_sanitized: bool) -> Worker:
        worker = self._workers.get(slot)
        if worker and (not worker.is_alive or bool(worker.sanitizer) != is_sanitized):
            worker.stop()
            self._workers.pop(slot).wait()
        if slot not in self._workers:
            self._workers[slot] = Worker(self._machine, self._timeout, is_sanitized=is_sanitized)
        return self._workers[slot]

    def _collect(self, busy: dict[int, Work]) -> None:
        workers = [self._workers[slot] for slot in busy]
        soonest = min(worker.deadline for worker in workers)
        ready = wait([worker.connection for worker in workers], max(0.0, soonest - time.monotonic()))
        for slot, worker in zip(list(busy), workers, strict=True):
            if (worker.connection in ready or time.monotonic() > worker.deadline) and (outcome := worker.poll()):
                ledger, job = busy.pop(slot)
                ledger.record(job, outcome)
