"""A kernel's or a control's jobs, their outcomes so far, and which jobs are still worth running."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from contract.cases.case import Case, Origin, Sampling, distinct
from contract.cases.shapes import Shapes, is_option, shapes_of
from contract.devices.failures import Cause
from contract.devices.sanitizer import find_sanitizer
from contract.gates.branches import BRANCHES, Branches
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding, Outcome, Status, repeats
from contract.gates.harness import Harness
from contract.gates.jobs import Check, Compares, Job, Query
from contract.gates.not_run import Why
from contract.gates.scope import Scope, list_jobs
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
    outputs = {name: each for name, each in harness.run(inputs).items() if name not in harness.kernel.unordered}
    return Fingerprints(harness.fingerprint_of(outputs), harness.fingerprint_of(inputs.tensors))


DIGEST = Query("digest", _fingerprints)


class Checklist:
    def __init__(self, kernel: Kernel, scope: Scope, checks: list[str]) -> None:
        self.kernel, self.scope, self.checks = kernel, scope, checks
        self.jobs: list[Job] = []
        """More are added when the kernel's branches have been found."""
        self.outcomes: dict[int, Outcome] = {}
        self.pending = 0
        self.blocked: Outcome | None = None
        """It does not compile, or this backend cannot run it."""
        self.branches = Branches()
        self.compiled_only: set[str] = set()
        """The targets that the emulator has turned out not to run."""
        self.not_applicable: set[int] = set()
        """The jobs that have turned out to be about launches which only a library makes."""
        self.on_outcome: Callable[[Outcome], None] = lambda outcome: None
        self._can_emulate = True

    def record(self, job: Job, outcome: Outcome | None) -> None:
        """None: the job was dropped, because its check had already failed."""
        self.pending -= 1
        if outcome and outcome.status is Status.NOT_APPLICABLE:
            self.not_applicable.add(job.index)
        elif outcome and job.case.target and outcome.status in (Status.NO_COMPILE, Status.CANNOT_RUN):
            self.compiled_only.add(job.case.target)
        elif outcome:
            self.outcomes[job.index] = outcome = self.scope.counted(job, outcome)
            self._can_emulate &= outcome.reason != Why.NOT_EMULATED
            self._note(job, outcome)
            self.on_outcome(outcome)

    def settle(self, job: Job) -> bool:
        """Records the job without running it if its result can no longer matter, and says whether it did."""
        if job.case.target in self.compiled_only:
            self.record(job, None)
        elif job.needs_emulator and not self._can_emulate:
            self.record(job, not_run(Why.NOT_EMULATED))
        else:
            return False
        return True

    def results(self) -> Iterator[tuple[Job, Outcome]]:
        return ((job, self.outcomes[job.index]) for job in self.jobs if job.index in self.outcomes)

    def applies(self, check: str) -> bool:
        return any(job.check == check and job.index not in self.not_applicable for job in self.jobs)

    def findings(self) -> Iterator[Finding]:
        return (finding for _, outcome in self.results() for finding in outcome.findings)

    def _add(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.jobs.append(replace(job, index=len(self.jobs)))
            if job.needs_gpu and not self.scope.has_gpu:
                self.outcomes[len(self.jobs) - 1] = not_run(Why.NEEDS_A_GPU)
            elif job.case.sanitizer and self.scope.has_gpu and not find_sanitizer():
                self.outcomes[len(self.jobs) - 1] = not_run(Why.NO_SANITIZER)
            else:
                self.pending += 1

    def _branch_search(self) -> Job:
        return Job(BRANCHES, shapes_of(self.kernel, self.scope.seed).first)

    def _note(self, job: Job, outcome: Outcome) -> None:
        if outcome.status is Status.NO_COMPILE or (outcome.status is Status.CANNOT_RUN and not self.blocked):
            self.blocked = outcome
        if job.task is BRANCHES and (outcome.findings or outcome.status is Status.NOT_RUN):
            reason = outcome.findings[0].message if outcome.findings else outcome.reason
            self.branches = Branches(untried=[f"the search for sizes that take other code stopped: {reason}"])
        if job.task is BRANCHES and outcome.answer:
            self.branches, listed = outcome.answer, {(each.check, each.case.id) for each in self.jobs}
            cases, dispatches = self.branches.cases, self.branches.dispatches
            found = list_jobs(self.kernel, self.checks, self.scope, cases, dispatches) if cases or dispatches else []
            self._add([each for each in found if (each.check, each.case.id) not in listed])


class KernelChecklist(Checklist):
    def __init__(self, kernel: Kernel, scope: Scope, *, is_counted: bool = True, jobs: list[Job] | None = None) -> None:
        """A kernel that is not counted is run only as the clean baseline of a control."""
        super().__init__(kernel, scope, [name for name in CHECKS if name in scope.checks and name not in kernel.waive])
        self.is_counted = is_counted
        self._add(jobs or list_jobs(kernel, self.checks, scope))
        if not scope.case_ids:
            self._add([Job(DIGEST, case) for case in digest_cases(shapes_of(kernel, scope.seed))])
        if not scope.case_ids or not {job.case.id for job in self.jobs}.issuperset(scope.case_ids):
            self._add([self._branch_search()])
        self._first_failure: dict[str, Job] = {}
        self._has_hung = self._has_crashed = False
        self.repeats = repeats(kernel)

    def settle(self, job: Job) -> bool:
        is_broken = self.blocked and self.blocked.status is Status.NO_COMPILE
        first = self._first_failure.get(job.check, job)
        if self.blocked and (is_broken or (job.task.launches and not job.case.target)):
            self.record(job, self.blocked)
        elif job.index > first.index and not self._explains(job, first):
            self.record(job, None)
        elif self._has_hung and job.task.launches:
            self.record(job, not_run(Why.AFTER_A_HANG))
        elif not self.repeats and _only_compares(job):
            self.record(job, not_run(Why.NOT_REPEATABLE))
        else:
            return super().settle(job)
        return True

    def _explains(self, job: Job, failed: Job) -> bool:
        """Every option combination is tried, and every size of a fault at an edge, to say which of them pass."""
        if self._has_crashed or not job.is_in_gate_1:
            return False
        return is_option(self.kernel, job.case) or is_beside(job.case, failed.case)

    def _note(self, job: Job, outcome: Outcome) -> None:
        super()._note(job, outcome)
        for finding in outcome.findings if job.task is not BRANCHES else ():
            if finding.check == job.check:
                self._first_failure[job.check] = min(
                    job, self._first_failure.get(job.check, job), key=lambda j: j.index
                )
            self._has_hung |= finding.cause is Cause.TIMEOUT and finding.check not in self.kernel.known
            self._has_crashed |= finding.cause in (Cause.CRASH, Cause.TIMEOUT)
            self.repeats &= "repeat" not in self.checks or repeats(self.kernel, [finding])


class ControlChecklist(Checklist):
    def __init__(self, control: Control, scope: Scope) -> None:
        self.control = control
        checks = [control.expect]
        # A GPU's launches cannot show what only the emulator sees, and a planted race may well hang them.
        if CHECKS[control.expect].watches and not (scope.has_gpu and CHECKS[control.expect].on_emulator):
            checks += [
                name
                for name, check in CHECKS.items()
                if check.launches and name not in (control.expect, *control.of.waive)
            ]
        super().__init__(control.kernel, scope, checks)
        self._add([*list_jobs(control.kernel, checks, scope), self._branch_search()])
        self._is_red = False
        self._crashes = 0

    def counts(self, finding: Finding) -> bool:
        return finding.check == self.control.expect and finding.cause in (Cause.RESULT, self.control.by)

    def settle(self, job: Job) -> bool:
        is_decided = self._is_red or self.blocked is not None or self._crashes >= MAX_UNCOUNTED_CRASHES
        if is_decided:
            self.record(job, None)
        return is_decided or super().settle(job)

    def _note(self, job: Job, outcome: Outcome) -> None:
        super()._note(job, outcome)
        for finding in outcome.findings if job.task is not BRANCHES else ():
            self._is_red |= self.counts(finding)
            self._crashes += {Cause.CRASH: 1, Cause.TIMEOUT: MAX_UNCOUNTED_CRASHES}.get(finding.cause, 0)


def not_run(why: Why) -> Outcome:
    return Outcome(Status.NOT_RUN, why.value)


def is_beside(case: Case, failed: Case) -> bool:
    """Whether it is another size of a case that failed at an edge."""
    is_derived = {case.origin, failed.origin} <= {Origin.EDGE, Origin.CORNER}
    return is_derived and case.but(dims=failed.dims).id == failed.id


def _only_compares(job: Job) -> bool:
    is_sampled = job.case.variation is Sampling.ADDRESSES
    return isinstance(job.task, Check) and job.task.compares is Compares.ONLY and not is_sampled
