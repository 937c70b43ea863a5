"""Gets a failure before the user early: tries the case that last failed first, and shows the first that fails."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from contract.cases.case import Case
from contract.dependencies import store
from contract.dependencies.states import digest_of
from contract.gates.checklist import Checklist, KernelChecklist
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding, Outcome, Status
from contract.gates.jobs import Job
from contract.gates.results import CheckStatus, Failure, KernelResult
from contract.gates.verdicts import Rerun
from contract.report.display import Display
from contract.report.text import failure_text
from contract.reuse.keys import entry_key
from contract.runner.scheduler import Runner, Script
from contract.spec.model import Kernel


@dataclass(frozen=True)
class _FailedCase:
    entry: str
    during: str
    case: Case


def remember_failures(checklists: Iterable[Checklist], results: Mapping[Kernel, object]) -> None:
    """A kernel that stops compiling halfway through a fix keeps its case."""
    for checklist in checklists:
        if isinstance(checklist, KernelChecklist):
            if finding := next((each for each in checklist.findings() if _is_a_failure(checklist, each)), None):
                store.keep(_place(checklist), _FailedCase(entry_key(checklist.kernel), finding.during, finding.case))
            elif checklist.kernel in results and not checklist.blocked:
                store.forget(_place(checklist))


class FirstFailure:
    def __init__(self, checklists: Iterable[Checklist], display: Display, rerun: Rerun) -> None:
        self._checklists = [each for each in checklists if isinstance(each, KernelChecklist) and each.is_counted]
        self._display, self._rerun, self._is_shown = display, rerun, False
        for checklist in self._checklists:
            checklist.on_outcome = functools.partial(self._show, checklist)

    def retry_last_failures(self, runner: Runner) -> None:
        jobs = [(checklist, job) for checklist in self._checklists if (job := _last_failed(checklist))]
        for (checklist, job), outcome in runner.drive((each, _attempt(each[0].kernel, each[1])) for each in jobs):
            if job in checklist.jobs and outcome.status is Status.FAILED:
                checklist.record(job, outcome)  # a hang is not waited for twice
            else:
                self._show(checklist, checklist.scope.counted(job, outcome))

    def _show(self, checklist: KernelChecklist, outcome: Outcome) -> None:
        if self._is_shown:
            return
        kernel = checklist.kernel
        if outcome.status is Status.NO_COMPILE:
            failure = Failure("compile", f"it does not compile:\n{outcome.reason}")
        elif finding := next((each for each in outcome.findings if _is_a_failure(checklist, each)), None):
            where = (finding.resized or finding.case).describe(kernel)
            failure = Failure(finding.check, finding.message, where, self._rerun(kernel, finding), finding.picture)
        else:
            return
        self._is_shown = True
        text = failure_text(KernelResult(kernel.set, kernel.name, CheckStatus.FAIL, None, {}), failure)
        self._display.say(f"\n{text}\n")


def _is_a_failure(checklist: KernelChecklist, finding: Finding) -> bool:
    is_promised = finding.check in checklist.checks and finding.check not in checklist.kernel.known
    return is_promised and finding.during in CHECKS and (checklist.repeats or not finding.is_comparison)


def _place(checklist: KernelChecklist) -> str:
    kernel, scope = checklist.kernel, checklist.scope
    return digest_of(("failed", kernel.where.file, kernel.label, scope.seed, scope.has_gpu, scope.arch))


def _last_failed(checklist: KernelChecklist) -> Job | None:
    failed = store.fetch(_place(checklist))
    if not isinstance(failed, _FailedCase) or failed.during not in checklist.checks:
        return None
    for job in checklist.jobs:
        if (job.check, job.case.id) == (failed.during, failed.case.id):
            return None if job.index in checklist.outcomes else job
    # A case at a branch is listed only later. It is still valid while the entry is the same.
    is_valid = failed.entry == entry_key(checklist.kernel) and not failed.case.sanitizer
    return Job(CHECKS[failed.during], failed.case, index=-1) if is_valid and not checklist.scope.case_ids else None


def _attempt(kernel: Kernel, job: Job) -> Script[Outcome]:
    return (yield kernel, job)
