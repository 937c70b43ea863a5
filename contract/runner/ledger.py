"""A kernel's or a control's jobs, their outcomes so far, and which jobs are still worth running."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from contract.cases.case import Case
from contract.cases.shapes import is_option
from contract.gates.findings import Finding, Outcome
from contract.gates.table import CHECKS, DIGEST, STEPS, WATCHERS
from contract.runner.sanitizer import find_sanitizer, sanitized
from contract.spec.model import Control, Kernel

NEEDS_A_GPU = Outcome("not run", "they need a GPU")
NOT_REPEATABLE = Outcome("not run", "they compare bytes, and `repeat` does not hold")
AFTER_A_HANG = Outcome("not run", "the kernel hung in an earlier case")
NO_SANITIZER = Outcome("not run", "compute-sanitizer is not installed")
MAX_UNCOUNTED_CRASHES = 3


@dataclass(frozen=True)
class Job:
    index: int
    check: str
    case: Case

    @property
    def needs_gpu(self) -> bool:
        return self.case.needs_gpu and STEPS[self.check].launches


@dataclass(frozen=True)
class Scope:
    """What a run covers, apart from which kernels."""

    checks: Collection[str]
    seed: int
    has_gpu: bool
    case_ids: Collection[str] = ()
    sanitize: bool = False


class Ledger:
    def __init__(self, kernel: Kernel, cases: list[tuple[str, Case]], has_gpu: bool) -> None:
        self.kernel = kernel
        self.jobs = [Job(index, check, case) for index, (check, case) in enumerate(cases)]
        self.outcomes = {job.index: NEEDS_A_GPU for job in self.jobs if job.needs_gpu and not has_gpu}
        if has_gpu and not find_sanitizer():
            self.outcomes |= {job.index: NO_SANITIZER for job in self.jobs if job.case.is_sanitized}
        self.pending = len(self.jobs) - len(self.outcomes)
        self.blocked: Outcome | None = None
        """It does not compile, or this backend cannot run it."""

    def record(self, job: Job, outcome: Outcome | None) -> None:
        """None: the job was dropped, because its check had already failed."""
        self.pending -= 1
        if outcome is None:
            return
        self.outcomes[job.index] = outcome
        if outcome.status == "no compile" or (outcome.status == "cannot run" and not self.blocked):
            self.blocked = outcome

    def settle(self, job: Job) -> bool:
        """Records the job without running it if its result can no longer matter, and says whether it did."""
        raise NotImplementedError

    def results(self) -> Iterator[tuple[Job, Outcome]]:
        return ((job, self.outcomes[job.index]) for job in self.jobs if job.index in self.outcomes)

    def findings(self) -> Iterator[Finding]:
        return (finding for _, outcome in self.results() for finding in outcome.findings)


class KernelLedger(Ledger):
    def __init__(
        self, kernel: Kernel, scope: Scope, *, is_counted: bool = True, cases: list[tuple[str, Case]] | None = None
    ) -> None:
        """A kernel that is not counted is run only as the clean baseline of a control."""
        self.checks = [name for name in CHECKS if name in scope.checks and name not in kernel.waive]
        self.scope, self.is_counted = scope, is_counted
        super().__init__(kernel, cases or _cases(kernel, self.checks, scope), scope.has_gpu)
        if not scope.case_ids:
            digests = STEPS[DIGEST].cases(kernel, scope.seed)
            self.jobs += [Job(len(self.jobs) + at, DIGEST, case) for at, case in enumerate(digests)]
            self.pending += len(digests)
        self._first_failure: dict[str, int] = {}
        self._has_hung = self._has_crashed = False
        self._is_unrepeatable = "repeat" in kernel.waive or "repeat" in kernel.known

    def record(self, job: Job, outcome: Outcome | None) -> None:
        super().record(job, outcome)
        for finding in outcome.findings if outcome else ():
            if finding.check == job.check:
                self._first_failure[job.check] = min(job.index, self._first_failure.get(job.check, job.index))
            self._has_hung |= finding.cause == "timeout" and finding.check not in self.kernel.known
            self._has_crashed |= finding.cause in ("crash", "timeout")
            is_unstable = finding.check == "repeat" and finding.cause == "result" and "repeat" in self.checks
            self._is_unrepeatable |= is_unstable

    def settle(self, job: Job) -> bool:
        step = STEPS[job.check]
        # Every option combination is tried, so that a failure can say which fail and which pass.
        is_for_the_table = is_option(self.kernel, job.case) and step.gate == 1 and not self._has_crashed
        if self.blocked and (step.launches or self.blocked.status == "no compile"):
            self.record(job, self.blocked)
        elif job.index > self._first_failure.get(job.check, job.index) and not is_for_the_table:
            self.record(job, None)
        elif self._has_hung and step.launches:
            self.record(job, AFTER_A_HANG)
        elif self._is_unrepeatable and step.compares == "only":
            self.record(job, NOT_REPEATABLE)
        else:
            return False
        return True


class ControlLedger(Ledger):
    def __init__(self, control: Control, scope: Scope) -> None:
        self.control = control
        checks = [control.expect]
        if control.expect in WATCHERS:
            checks += [
                name
                for name, check in CHECKS.items()
                if check.launches and name not in (control.expect, *control.of.waive)
            ]
        super().__init__(control.kernel, _cases(control.kernel, checks, scope), scope.has_gpu)
        self._is_red = False
        self._crashes = 0

    def counts(self, finding: Finding) -> bool:
        return finding.check == self.control.expect and finding.cause in ("result", self.control.by)

    def record(self, job: Job, outcome: Outcome | None) -> None:
        super().record(job, outcome)
        for finding in outcome.findings if outcome else ():
            self._is_red |= self.counts(finding)
            self._crashes += {"crash": 1, "timeout": MAX_UNCOUNTED_CRASHES}.get(finding.cause, 0)

    def settle(self, job: Job) -> bool:
        is_decided = self._is_red or self.blocked is not None or self._crashes >= MAX_UNCOUNTED_CRASHES
        if is_decided:
            self.record(job, None)
        return is_decided


def _cases(kernel: Kernel, checks: list[str], scope: Scope) -> list[tuple[str, Case]]:
    every = [(name, case) for name in checks for case in CHECKS[name].cases(kernel, scope.seed)]
    if scope.sanitize and scope.has_gpu:
        every += sanitized(kernel, every)
    return [(name, case) for name, case in every if not scope.case_ids or case.id in scope.case_ids]
