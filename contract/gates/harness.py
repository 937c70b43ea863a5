"""What a check works with: one kernel on one device, its inputs, and its runs."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from contract.cases.batch import Tensors
from contract.cases.case import Case, Origin, buffer_bytes
from contract.cases.inputs import InputMaker, Inputs, tensor_bytes
from contract.cases.shapes import shapes_of
from contract.devices.coverage import Coverage
from contract.devices.device import Conditions, Device
from contract.devices.failures import Diagnostic
from contract.devices.launch_limits import Launch
from contract.devices.session import Announce, CallRecord
from contract.errors import Refused
from contract.gates.findings import ConfigEvidence, Evidence, repeats
from contract.gates.formula import KeptResults
from contract.gates.not_run import NotRun, Why
from contract.launchers.execution import Executor
from contract.launchers.launcher import Values
from contract.launchers.tuning import USUAL_CHOICE, Pick, Tuning
from contract.memo import Memo
from contract.spec.model import Dims, Kernel

USUAL = Conditions()
MOST_CALLS_TOGETHER, MOST_BYTES_TOGETHER = 32, 64 << 20
_RUN_BYTES = 16 << 10
"""About what a remembered run holds beside its outputs: their guards, its launches and its coverage."""

Run = tuple[Tensors, CallRecord, Coverage, list[Pick]]


class WorkerState:
    """What the kernels on one device share."""

    def __init__(self, device: Device, announce: Announce) -> None:
        self.device, self.announce = device, announce
        self.maker = InputMaker(device.spread)
        self.small_runs: Memo[Run] = Memo(128 << 20, lambda run: tensor_bytes(*run[0].values()) + _RUN_BYTES)
        self.large_runs: Memo[Run] = Memo(math.inf, lambda run: 0)
        self.judged: Memo[Any] = Memo(100_000, lambda accepted: 1)
        """Outputs that a reference has accepted. The other form of an operation usually gives the same ones."""
        self._kept: tuple[str, KeptResults] | None = None
        self.has_large = False
        self.is_spent = False
        """After some crashes a process cannot use the GPU again."""
        self._executors: Memo[Executor] = Memo(16, lambda executor: 1)
        self._last_dims: Dims = {}

    def executor(self, kernel: Kernel) -> Executor:
        return self._executors.get(kernel) or self._executors.put(
            kernel, Executor(kernel, self.device, self.announce, _expected_values(kernel))
        )

    def kept_results(self, key: str) -> KeptResults:
        """Of the last large case only, since they take several times the memory of its outputs."""
        if not self._kept or self._kept[0] != key:
            self._kept = key, KeptResults()
        return self._kept[1]

    def clear_for(self, case: Case, gpu_bytes: float) -> None:
        """Lets go of what the next case cannot use."""
        has_the_same_weights = case.dims | {case.batch: 0} == self._last_dims | {case.batch: 0}
        if not case.is_large or not has_the_same_weights:
            self.drop_large()
        elif case.dims != self._last_dims or case.origin is Origin.WIDE:  # there is room for only one wide run
            self._kept = None
            self.large_runs.clear()
        self._last_dims = case.dims
        self.device.keep_within(gpu_bytes)

    def drop_large(self) -> None:
        if self.has_large:
            self.maker.large.clear()
            self.large_runs.clear()
            self._kept = None
            self.device.release()
        self.has_large = False


class Harness:
    """Made anew for each case."""

    def __init__(self, state: WorkerState, kernel: Kernel, case: Case) -> None:
        self.state, self.device, self.kernel, self.case = state, state.device, kernel, case
        self.executor = state.executor(kernel)
        self.launcher = self.executor.launcher
        self.launcher.tuning = Tuning()
        self.seen: list[Diagnostic] = []
        self.launches: list[Launch] = []
        """Those of the last run."""
        self.may_compare = repeats(kernel)
        self.evidence, self.coverage = Evidence(), list[Coverage]()
        self.configs, self.tuned_outputs = ConfigEvidence(), ""
        """The fingerprint of the first run in which an autotuner took the present choice of configs."""

    def inputs(self, case: Case | None = None) -> Inputs:
        case = case or self.case
        self.executor.require_launchable(case.values, is_large=case.is_large)
        if case.is_large:
            self.state.has_large = True
            if case.needs_gpu and not self.executor.on_gpu:
                raise NotRun(Why.KERNEL_IS_ON_HOST)
            if buffer_bytes(self.kernel, case.values) > 0.8 * self.device.free_bytes():
                raise MemoryError
        inputs = self.state.maker.make(self.kernel, case)
        if case.is_large:
            forms = (self.kernel, self.kernel.same_as)
            self.state.large_runs.keep_if(lambda key: key[0] in forms and key[1] == inputs.key)
        return inputs

    def run(
        self, inputs: Inputs, conditions: Conditions = USUAL, *, skip: int = -1, live: int | None = None
    ) -> Tensors:
        """The usual run of a case's inputs is remembered, since most checks start from it."""
        if self._is_empty(inputs):
            raise Refused("every row is empty")
        memo = self.state.large_runs if inputs.is_large else self.state.small_runs
        tuning = self.launcher.tuning
        key = (self.kernel, inputs.key, repr(inputs.values), tuning.choice)
        is_usual = inputs.key is not None and conditions == USUAL and skip == -1 and live is None
        if is_usual and (remembered := memo.get(key)):
            self.seen, self.launches = self.seen + remembered[1].seen, remembered[1].launches
            self.coverage.append(remembered[2])
            self.launcher.entries_used.update(launch.entry for launch in self.launches)
            tuning.picks += remembered[3]
            return self._noted(remembered[0])
        values = self._values(inputs, skip)
        if live is not None:
            inputs = inputs.with_live_count(live)
            values |= {name: live for name in self.kernel.extra_scalars if name == self.kernel.live}
        record, earlier = CallRecord(), tuning.picks
        tuning.picks = [] if is_usual else list(earlier)  # what is remembered must not depend on the runs before it
        try:
            outputs = self.executor.run(values, inputs.tensors, conditions, record, large=inputs.is_large)
        finally:
            self._note_call(record)
            picks = tuning.picks
            tuning.picks = earlier + picks if is_usual else picks
        if inputs.is_large and any(diagnostic.check == "inputs" for diagnostic in record.seen):
            self.state.maker.large.clear()  # large inputs are used where they lie, so these are spoilt
        elif is_usual and (tuning.choice == USUAL_CHOICE or not inputs.is_large):
            memo.put(key, (outputs, record, self.coverage[-1], picks))
        return self._noted(outputs)

    def runs(self, calls: Sequence[tuple[Inputs, Conditions]]) -> Iterator[Callable[[], Tensors]]:
        """For each call, a function that stands for `run`. On a GPU, small calls share one wait for the device."""
        if not self.executor.can_run_together or any(each.is_large or self._is_empty(each) for each, _ in calls):
            yield from (partial(self.run, *call) for call in calls)
            return
        largest = max((buffer_bytes(self.kernel, inputs.values) for inputs, _ in calls), default=0)
        count = max(1, min(MOST_CALLS_TOGETHER, MOST_BYTES_TOGETHER // max(largest, 1)))
        for start in range(0, len(calls), count):
            some = [(self._values(inputs), inputs.tensors, each) for inputs, each in calls[start : start + count]]
            yield from (partial(self._taken, result) for result in self.executor.run_together(some))

    def _taken(self, result: Callable[[CallRecord], Tensors]) -> Tensors:
        record = CallRecord()
        try:
            return result(record)
        finally:
            self._note_call(record)

    def _is_empty(self, inputs: Inputs) -> bool:
        return any(inputs.values[name] == 0 for name in self.kernel.ragged)

    def _values(self, inputs: Inputs, skip: int = -1) -> dict[str, Any]:
        return inputs.values | ({"skip": skip} if self.kernel.skip else {})

    def _note_call(self, record: CallRecord) -> None:
        self.seen, self.launches = self.seen + record.seen, record.launches
        self.coverage.append(self.device.take_coverage())

    def _noted(self, outputs: Tensors) -> Tensors:
        if self.launcher.tuning.picks and not self.tuned_outputs:
            ordered = {name: each for name, each in outputs.items() if name not in self.kernel.unordered}
            self.tuned_outputs = self.fingerprint_of(ordered)
        return outputs

    def fingerprint_of(self, outputs: Tensors) -> str:
        parts = [self.device.fingerprint(part) for output in outputs.values() for part in output.parts.values()]
        return hashlib.sha256(b"".join(parts)).hexdigest()


def _expected_values(kernel: Kernel) -> list[Values]:
    shapes = shapes_of(kernel, 0)
    batches = [shapes.with_rows(shapes.first, rows) for rows in (65, 1025, 1 << 17)]
    return [case.values for case in [*shapes.everywhere, *batches]]
