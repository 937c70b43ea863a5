"""Each kernel's and control's last result: which of them still hold, and which of a run's are fit to keep."""

import contextlib
import functools
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from contract.dependencies import store
from contract.dependencies.log import LOADING, DependencyLog, LogWriter
from contract.dependencies.states import (
    Dependency,
    Kind,
    States,
    digest_of,
    is_installed,
    own_files,
    state_of,
    was_written_since,
)
from contract.devices.failures import Cause
from contract.devices.machine import Machine
from contract.gates.checklist import Checklist, KernelChecklist
from contract.gates.findings import Status
from contract.gates.results import CheckStatus, ControlResult, ControlStatus, KernelResult
from contract.reuse.keys import environment_key, subject_key
from contract.reuse.reads import Reads
from contract.runner.selection import Plan
from contract.spec.model import Control, Kernel

Result = KernelResult | ControlResult


@dataclass(frozen=True)
class KeptResult:
    result: Result
    key: str
    own: Mapping[Dependency, str]
    shared: str
    """The key in the store of what all kernels of its run depend on."""
    repeats: bool
    basis: object
    """What its verdict took from that of its `same_as` partner, or of its clean kernel."""
    wording: object


class Reuse(NamedTuple):
    log: Path
    """An empty file, in which the workers note what they read."""
    since: int
    """By `file_clock`, a time before the contract was read."""
    is_wanted: bool
    """Without `--changed`, results are only kept."""
    is_watched: bool = False


class RunSettings(NamedTuple):
    """Results are kept apart for each of these, so that a narrow run does not displace a whole one."""

    contract: Path
    folder: Path
    machine: Machine
    seed: int
    timeout: float | None
    sanitize: bool
    cases: tuple[str, ...]


class History:
    def __init__(self, plan: Plan, reuse: Reuse, settings: RunSettings, wording: object) -> None:
        """`wording` is what changes only the text of a failure."""
        self.plan, self._settings, self._wording = plan, settings, wording
        self._log, self._since, self._is_wanted = reuse.log, reuse.since, reuse.is_wanted
        self._subjects: dict[Kernel, Kernel | Control] = {kernel: kernel for kernel in plan.kernels}
        self._subjects |= {control.kernel: control for control in plan.controls}
        self._environment = environment_key(settings.machine)
        self._keys = {kernel: self._key(kernel) for kernel in self._subjects}
        self.reused: dict[Kernel, KeptResult] = {}
        if reuse.is_wanted and not settings.cases:  # only a run shows whether a case at a branch exists
            self._find_reusable()
        if reuse.is_watched:
            self._tell_watcher()

    def _find_reusable(self) -> None:
        states = States()
        shared = functools.cache(lambda key: (kept := store.fetch(key)) is not None and states.match(kept))
        for kernel, key in self._keys.items():
            kept = store.fetch(self._place(kernel))
            is_same = isinstance(kept, KeptResult) and key and kept.key == key and kept.wording in (None, self._wording)
            if is_same and states.match(kept.own) and shared(kept.shared):
                self.reused[kernel] = kept
        # Partners can form a chain, and a control stands on its clean kernel.
        while unfounded := [kernel for kernel, kept in self.reused.items() if not self._is_founded(kernel, kept)]:
            for kernel in unfounded:
                del self.reused[kernel]

    def _tell_watcher(self) -> None:
        """No worker will read what the reused results depend on."""
        dependencies: dict[Dependency, str] = {}
        for key in {kept.shared for kept in self.reused.values()}:
            dependencies |= store.fetch(key) or {}
        for kept in self.reused.values():
            dependencies |= kept.own
        for dependency, state in dependencies.items():
            if not is_installed(dependency.subject):
                LogWriter(self._log).add([LOADING], dependency, state)

    def begin(self, checklists: Iterable[Checklist]) -> None:
        """An old pass must not outlive a run that fails and cannot be kept."""
        for checklist in checklists:
            store.forget(self._place(checklist.kernel))
            checklist.kernel = replace(checklist.kernel, dependency_log=self._log)

    def keep(
        self, run: Iterable[Checklist], results: Mapping[Kernel, Result], incomplete: Container[Kernel]
    ) -> dict[Kernel, str]:
        """Returns the kernels that `--changed` can never reuse, each with the reason."""
        checklists = {checklist.kernel: checklist for checklist in run}
        decided = (kernel for kernel in checklists if kernel in results and kernel not in incomplete)
        fit = [kernel for kernel in decided if _would_repeat(checklists[kernel], results[kernel])]
        log = DependencyLog(self._log)
        if not fit or not log.read() or any(was_written_since(file, self._since) for file in own_files()):
            return {}
        reads = Reads(log, self._since, self._settings.contract)
        unseen = {kernel: why for kernel in fit if self._is_wanted and (why := reads.why_unseen(kernel))}
        if (shared := reads.shared()) is None:
            return unseen
        shared_key = digest_of(sorted(shared.items()))
        store.keep(shared_key, shared)
        repeats = {kernel: kept.repeats for kernel, kept in self.reused.items()}
        repeats |= {kernel: each.repeats for kernel, each in checklists.items() if isinstance(each, KernelChecklist)}
        for kernel in fit:
            own, result = reads.own(kernel), results[kernel]
            is_followed = kernel.label in log.by_owner or not _has_run(checklists[kernel])
            if own is None or not is_followed or self._key(kernel) != self._keys[kernel]:
                continue
            failures = result.failures if isinstance(result, KernelResult) else []
            saved = [
                Dependency(Kind.FILE, str(Path(each.reproducer).absolute())) for each in failures if each.reproducer
            ]
            own |= {each: state_of(each) for each in saved}
            basis, wording = self._basis(kernel, results, repeats), self._wording if failures else None
            kept = KeptResult(result, self._keys[kernel], own, shared_key, repeats.get(kernel, True), basis, wording)
            store.keep(self._place(kernel), kept)
        store.trim_store()
        return unseen

    def _key(self, kernel: Kernel) -> str:
        with contextlib.suppress(OSError):  # an editor may be replacing a file
            return digest_of((self._environment, subject_key(self._subjects[kernel])))
        return ""

    def _place(self, kernel: Kernel) -> str:
        is_counted = kernel not in self.plan.only_for_controls
        checks = sorted(set(self.plan.kernels.get(kernel, ())))
        return digest_of((self._settings, kernel.label, checks, is_counted))

    def _stands_on(self, kernel: Kernel) -> Kernel | None:
        subject = self._subjects[kernel]
        other = subject.of if isinstance(subject, Control) else kernel.same_as
        return other if other in self._subjects else None

    def _basis(self, kernel: Kernel, results: Mapping[Kernel, Result], repeats: Mapping[Kernel, bool]) -> object:
        subject, other = self._subjects[kernel], self._stands_on(kernel)
        if not isinstance(subject, Control):
            return other is None or repeats[other]
        clean = results[subject.of]
        assert isinstance(clean, KernelResult)
        return clean.status, clean.checks[subject.expect]

    def _is_founded(self, kernel: Kernel, kept: KeptResult) -> bool:
        other = self._stands_on(kernel)
        if other is None:
            return kept.basis == self._basis(kernel, {}, {})
        theirs = self.reused.get(other)
        return bool(theirs and kept.basis == self._basis(kernel, {other: theirs.result}, {other: theirs.repeats}))


def _has_run(checklist: Checklist) -> bool:
    return any(outcome.status is not Status.NOT_RUN for outcome in checklist.outcomes.values())


def _would_repeat(checklist: Checklist, result: Result) -> bool:
    """A time-out, a crash or a lack of memory can be the machine's fault, and a failed build that of a missing file."""
    if result.status is ControlStatus.RED:
        return True
    # By identity, since the two kinds of status share their words.
    if result.status is CheckStatus.NOT_RUN or result.status is ControlStatus.MISSED:
        return False
    is_unbuilt = checklist.blocked is not None and checklist.blocked.status is Status.NO_COMPILE
    unexpected = (each for each in checklist.findings() if each.check not in checklist.kernel.known)
    has_stopped = any(each.cause in (Cause.TIMEOUT, Cause.CRASH) for each in unexpected)
    return not (is_unbuilt or has_stopped or any(outcome.lacked_memory for outcome in checklist.outcomes.values()))
