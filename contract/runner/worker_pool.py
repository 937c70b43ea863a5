"""The worker processes of a run: which GPU each is on, and when there is memory for its job."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from multiprocessing.connection import wait

from contract.cases.case import Origin
from contract.devices.machine import Machine
from contract.gates.findings import Outcome
from contract.gates.jobs import Job, Query
from contract.numerics.arrays import ROOMY_DEVICE_BYTES
from contract.runner.gpu_memory import ALONE, GpuMemoryBudget, bytes_needed, is_oversized
from contract.runner.worker_process import Worker, WorkerSetup
from contract.spec.model import Kernel
from contract.spec.targets import base_architecture

MOST_WORKERS = 16
"""By default, on the cpu backend or for each GPU."""
MOST_CONTEXTS = 8
"""Of those, how many use one GPU: each takes over half a gigabyte of it. The others only compile."""
ROOMY_SHARE = 2 / 3
"""Of the workers, how many use a GPU that has room for more contexts than that."""
MOST_LARGE = 3
"""Of those, how many take GPU-sized cases. More would only wait for memory."""
NO_GPU = "-1"
"""As CUDA_VISIBLE_DEVICES, it hides them all."""

REST = Query("rest", bool, launches=False)
"""Asks nothing. With a small case, it makes a worker let go of its large buffers."""


@dataclass(frozen=True)
class _Task:
    kernel: Kernel
    job: Job
    need: float


class WorkerPool:
    """Workers go by slot numbers. Slot n is on GPU n, round and round."""

    def __init__(self, machine: Machine, jobs: int | None, timeout: float) -> None:
        self._machine, self._timeout, self.gpu_bytes = machine, timeout, machine.memory
        self._budgets = [GpuMemoryBudget(machine.memory) for _ in machine.gpus or [None]]
        gpus = len(self._budgets)
        self.size = self.launchers = jobs or min(len(os.sched_getaffinity(0)), MOST_WORKERS * gpus)
        """The slots below `launchers` may launch kernels, and those below `large` GPU-sized cases too."""
        if machine.gpus and not (jobs and machine.is_shareable):
            roomy = math.ceil(self.size * ROOMY_SHARE) if machine.memory >= ROOMY_DEVICE_BYTES else 0
            self.launchers = min(self.size, max(gpus * MOST_CONTEXTS, roomy) if machine.is_shareable else gpus)
        self.large = min(self.launchers, MOST_LARGE * gpus)
        self._workers: dict[int, Worker] = {}
        self._kinds: dict[int, tuple[Machine, WorkerSetup]] = {}
        self._leaving: list[Worker] = []
        self._waiting: dict[int, _Task] = {}
        self._working: dict[int, _Task] = {}

    def start_for(self, kernels: int) -> None:
        """Of each kind, as many workers as this many kernels are sure to keep busy."""
        for slot in [*range(self.launchers)[: 2 * kernels], *range(self.launchers, self.size)[: 2 * kernels]]:
            self._hire(slot, self._kind_for(slot, None))

    def give(self, slot: int, kernel: Kernel, job: Job) -> None:
        """A slot has one job at a time. It starts when there is memory."""
        self._waiting[slot] = _Task(kernel, job, bytes_needed(kernel, job, self.gpu_bytes))
        # Until every slot has its job, a busy one may look idle.
        if not is_oversized(self._waiting[slot].need, self.gpu_bytes):
            self._start_if_it_fits(slot)

    def would_keep_busy(self, slot: int, need: float) -> bool:
        """Whether there is memory for such a job now. One worker a GPU waits anyway, so no job is put off for good."""
        return slot < len(self._budgets) or self._budget(slot).admits(slot, need, is_next=True)

    def outcomes(self) -> Iterator[tuple[int, Outcome]]:
        """Waits until a worker has something to say, or has been silent for too long."""
        self._free_memory()
        workers = {slot: self._workers[slot] for slot in self._working}
        if not workers:
            return
        soonest = min(worker.next_look for worker in workers.values())
        ready = wait([worker.connection for worker in workers.values()], max(0.0, soonest - time.monotonic()))
        for slot, worker in workers.items():
            if (worker.connection in ready or time.monotonic() > worker.next_look) and (outcome := worker.poll()):
                task = self._working.pop(slot)
                self._budget(slot).leave(slot, task.need)
                if not worker.is_alive:
                    self._dismiss(slot)
                if task.job.task is REST:  # the slot's own job may be waiting, and must keep its place
                    continue
                if outcome.needs_a_fresh_worker:
                    self._waiting[slot] = task
                elif outcome.lacked_memory and 0 < task.need < ALONE:
                    self._waiting[slot] = replace(task, need=ALONE)
                else:
                    yield slot, outcome

    def close(self) -> None:
        self._dismiss(*self._workers)
        while self._leaving:
            self._leaving.pop().wait()

    def let_idle_go(self) -> None:
        """A context takes most of a second to close, which can pass while the last jobs run."""
        for slot in self._workers.keys() - self._working.keys() - self._waiting.keys() if self._machine.gpus else ():
            if not self._budget(slot).held.get(slot):  # the room of its large buffers is free only once it has left
                self._leaving.append(self._workers.pop(slot))
                self._leaving[-1].stop()

    def _free_memory(self) -> None:
        """While a job waits, the workers that sit on buffers without working are told to let go of them."""
        for slot in list(self._waiting):
            self._start_if_it_fits(slot)
        for budget in {self._budget(slot) for slot in self._waiting if slot not in self._working}:
            for slot, size in list(budget.held.items()):
                if size and slot not in self._working:
                    kernel, job = self._workers[slot].kernel, self._workers[slot].job
                    assert kernel and job
                    self._start(slot, _Task(kernel, Job(REST, job.case.but(origin=Origin.SHAPE, variation=None)), 0))

    def _start_if_it_fits(self, slot: int) -> None:
        budget = self._budget(slot)
        line = (each for each, task in self._waiting.items() if task.need and self._budget(each) is budget)
        task, last = self._waiting[slot], self._workers[slot].job if slot in self._workers else None
        # Another form at the same sizes needs a little more, and waiting for that would cost what the two share.
        goes_on = last is not None and last.needs_gpu and last.case.dims == task.job.case.dims
        if slot not in self._working and budget.admits(slot, task.need, is_next=goes_on or next(line, slot) == slot):
            if self._lacks_room_beside_contexts(task.need):
                idle = self._workers.keys() - self._working.keys() - {slot}
                self._dismiss(*(each for each in idle if self._budget(each) is budget))
            self._start(slot, self._waiting.pop(slot))

    def _lacks_room_beside_contexts(self, need: float) -> bool:
        return is_oversized(need, self.gpu_bytes) and 0.7 * self.gpu_bytes < need < self.gpu_bytes

    def _start(self, slot: int, task: _Task) -> None:
        kind = self._kind_for(slot, task.job)
        if slot in self._workers:
            last = self._workers[slot].kernel
            if self._kinds[slot] != kind or (last and last.edits != task.kernel.edits):
                self._dismiss(slot)
        self._hire(slot, kind)
        self._budget(slot).enter(slot, task.need)
        self._working[slot] = task
        self._workers[slot].start(task.kernel, task.job, task.need or ALONE)

    def _hire(self, slot: int, kind: tuple[Machine, WorkerSetup]) -> None:
        if slot not in self._workers:
            self._workers[slot], self._kinds[slot] = Worker(kind[0], self._timeout, kind[1]), kind

    def _kind_for(self, slot: int, job: Job | None) -> tuple[Machine, WorkerSetup]:
        """Host code keeps what it learns of a device, so one process serves one."""
        machine, gpus = self._machine, self._machine.gpus
        if job and job.task is REST:
            return self._kinds[slot]
        if job and job.case.target:
            machine = replace(machine, arch=base_architecture(job.case.target))
        if machine.backend == "cuda" and ((job and job.needs_emulator) or slot >= self.launchers):
            return machine, WorkerSetup(NO_GPU, False, None)
        # The cpu backend sees by itself what the sanitizer saw, when it replays such a case.
        sanitizer = job.case.sanitizer if job and machine.backend == "cuda" else None
        return machine, WorkerSetup(gpus[slot % len(gpus)] if gpus else None, True, sanitizer)

    def _dismiss(self, *slots: int) -> None:
        for slot in slots:
            self._workers[slot].stop()
        for slot in slots:
            self._workers.pop(slot).wait()
            self._budget(slot).leave(slot, 0)

    def _budget(self, slot: int) -> GpuMemoryBudget:
        return self._budgets[slot % len(self._budgets)]
