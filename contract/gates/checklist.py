"""A kernel's or a control's jobs, their outcomes so far, and which jobs are still worth running."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from contract.cases.case import Case, SanitizerTool, distinct
from contract.cases.shapes import Shapes, is_option, shapes_of
from contract.devices.failures import Cause
from contract.devices.sanitizer import find_sanitizer
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding, Outcome, Status, repeats
from contract.gates.harness import Harness
from contract.gates.jobs import Check, Compares, Job, Query
from contract.gates.not_run import Why
from contract.launchers.kinds import kind_of
from contract.spec.model import Control, Kernel

MAX_UNCOUNTED_CRASHES = 3


class Fingerprints(NamedTuple):
    """Those of the declared shapes make a kernel's digest, by which two runs or two backends are compared."""

    outputs: str
    inputs: str


def digest_cases(shapes: Shapes) -> list[Case]:
    cases = [*shapes.declared, *shapes.options_at_many_rows]
    return distinct([*cases, *shapes.cancelling(cases)])


def _fingerprints(harness: Harness) -> Fingerprints:
    inputs = harness.inputs()
    return Fingerprints(harness.fingerprint_of(harness.run(inputs)), harness.fingerprint_of(inputs.tensors))


DIGEST = Query("digest", _fingerprints)


@dataclass(frozen=True)
class Scope:
    """What a run covers, apart from which kernels."""

    checks: Collection[str]
    seed: int
    has_gpu: bool
    case_ids: Collection[str] = ()
    sanitize: bool = False


class Checklist:
    def __init__(self, kernel: Kernel, jobs: list[Job], has_gpu: bool) -> None:
        self.kernel = kernel
        self.jobs = [replace(job, index=index) for index, job in enumerate(jobs)]
        self.outcomes = {job.index: not_run(Why.NEEDS_A_GPU) for job in self.jobs if job.needs_gpu and not has_gpu}
        if has_gpu and not find_sanitizer():
            self.outcomes |= {job.index: not_run(Why.NO_SANITIZER) for job in self.jobs if job.case.sanitizer}
        self.pending = len(self.jobs) - len(self.outcomes)
        self.blocked: Outcome | None = None
        """It does not compile, or this backend cannot run it."""

    def record(self, job: Job, outcome: Outcome | None) -> None:
        """None: the job was dropped, because its check had already failed."""
        self.pending -= 1
        if outcome is None:
            return
        self.outcomes[job.index] = outcome
        if outcome.status is Status.NO_COMPILE or (outcome.status is Status.CANNOT_RUN and not self.blocked):
            self.blocked = outcome

    def settle(self, job: Job) -> bool:
        """Records the job without running it if its result can no longer matter, and says whether it did."""
        raise NotImplementedError

    def results(self) -> Iterator[tuple[Job, Outcome]]:
        return ((job, self.outcomes[job.index]) for job in self.jobs if job.index in self.outcomes)

    def findings(self) -> Iterator[Finding]:
        return (finding for _, outcome in self.results() for finding in outcome.findings)


class KernelChecklist(Checklist):
    def __init__(self, kernel: Kernel, scope: Scope, *, is_counted: bool = True, jobs: list[Job] | None = None) -> None:
        """A kernel that is not counted is run only as the clean baseline of a control."""
        self.checks = [name for name in CHECKS if name in scope.checks and name not in kernel.waive]
        self.scope, self.is_counted = scope, is_counted
        digests = [] if scope.case_ids else [Job(DIGEST, case) for case in digest_cases(shapes_of(kernel, scope.seed))]
        super().__init__(kernel, (jobs or _jobs(kernel, self.checks, scope)) + digests, scope.has_gpu)
        self._first_failure: dict[str, int] = {}
        self._has_hung = self._has_crashed = False
        self.repeats = repeats(kernel)

    def record(self, job: Job, outcome: Outcome | None) -> None:
        super().record(job, outcome)
        for finding in outcome.findings if outcome else ():
            if finding.check == job.check:
                self._first_failure[job.check] = min(job.index, self._first_failure.get(job.check, job.index))
            self._has_hung |= finding.cause is Cause.TIMEOUT and finding.check not in self.kernel.known
            self._has_crashed |= finding.cause in (Cause.CRASH, Cause.TIMEOUT)
            self.repeats &= "repeat" not in self.checks or repeats(self.kernel, [finding])

    def settle(self, job: Job) -> bool:
        # Every option combination is tried, so that a failure can say which fail and which pass.
        is_for_the_table = is_option(self.kernel, job.case) and job.is_in_gate_1 and not self._has_crashed
        if self.blocked and (job.task.launches or self.blocked.status is Status.NO_COMPILE):
            self.record(job, self.blocked)
        elif job.index > self._first_failure.get(job.check, job.index) and not is_for_the_table:
            self.record(job, None)
        elif self._has_hung and job.task.launches:
            self.record(job, not_run(Why.AFTER_A_HANG))
        elif not self.repeats and isinstance(job.task, Check) and job.task.compares is Compares.ONLY:
            self.record(job, not_run(Why.NOT_REPEATABLE))
        else:
            return False
        return True


class ControlChecklist(Checklist):
    def __init__(self, control: Control, scope: Scope) -> None:
        self.control = control
        checks = [control.expect]
        if CHECKS[control.expect].watches:
            checks += [
                name
                for name, check in CHECKS.items()
                if check.launches and name not in (control.expect, *control.of.waive)
            ]
        super().__init__(control.kernel, _jobs(control.kernel, checks, scope), scope.has_gpu)
        self._is_red = False
        self._crashes = 0

    def counts(self, finding: Finding) -> bool:
        return finding.check == self.control.expect and finding.cause in (Cause.RESULT, self.control.by)

    def record(self, job: Job, outcome: Outcome | None) -> None:
        super().record(job, outcome)
        for finding in outcome.findings if outcome else ():
            self._is_red |= self.counts(finding)
            self._crashes += {Cause.CRASH: 1, Cause.TIMEOUT: MAX_UNCOUNTED_CRASHES}.get(finding.cause, 0)

    def settle(self, job: Job) -> bool:
        is_decided = self._is_red or self.blocked is not None or self._crashes >= MAX_UNCOUNTED_CRASHES
        if is_decided:
            self.record(job, None)
        return is_decided


def not_run(why: Why) -> Outcome:
    return Outcome(Status.NOT_RUN, why.value)


def sanitized(kernel: Kernel, scope: Scope, jobs: list[Job]) -> list[Job]:
    """The jobs that `--sanitize` adds to these. A library's races are not the launcher's to mend."""
    kind = kind_of(kernel)
    applies = {SanitizerTool.MEMCHECK: kind.uses_device, SanitizerTool.RACECHECK: kind.sees_launches}
    small = [
        job for job in jobs if scope.sanitize and scope.has_gpu and not job.case.is_large and not job.case.variation
    ]
    tools = [(job, CHECKS[job.check].sanitizer) for job in small]
    return [Job(job.task, job.case.but(variation=tool)) for job, tool in tools if tool and applies[tool]]


def _jobs(kernel: Kernel, checks: list[str], scope: Scope) -> list[Job]:
    jobs = [Job(CHECKS[name], case) for name in checks for case in CHECKS[name].cases(kernel, scope.seed)]
    return [job for job in jobs + sanitized(kernel, scope, jobs) if not scope.case_ids or job.case.id in scope.case_ids]
