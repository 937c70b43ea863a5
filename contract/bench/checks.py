"""Gate 1 and `same_as` for one arm, tied to the hash of the binary that passed them."""

from dataclasses import dataclass

from contract.errors import NoVerdict
from contract.gates.findings import Outcome
from contract.gates.table import BUILD, CHECKS, STEPS
from contract.launchers.launcher import Build
from contract.runner.ledger import Job
from contract.runner.pool import Script
from contract.spec.model import Kernel

REQUIRED = (*(name for name, check in CHECKS.items() if check.gate == 1), "same_as")


@dataclass(frozen=True)
class Checked:
    build: Build | None
    statuses: dict[str, str]
    failure: str = ""


def check_arm(kernel: Kernel, seed: int) -> Script[Checked]:
    checked = Checked(None, {})
    # A case that launches a new entry makes a new binary, and the checks then start again on that one.
    while not checked.failure:
        outcome = yield from ask(kernel, Job(0, BUILD, STEPS[BUILD].cases(kernel, seed)[0]))
        if outcome.status != "held":
            return Checked(None, {}, failure_of(outcome))
        if outcome.answer == checked.build:
            break
        checked = yield from _check_build(kernel, outcome.answer, seed)
    return checked


def ask(kernel: Kernel, job: Job) -> Script[Outcome]:
    outcome = yield kernel, job
    if outcome.status in ("error", "cannot run"):
        raise NoVerdict(outcome.reason)
    return outcome


def failure_of(outcome: Outcome) -> str:
    if outcome.status == "no compile":
        return f"it does not compile:\n{outcome.reason}"
    return "\n".join(finding.message for finding in outcome.findings) or outcome.reason


def _check_build(kernel: Kernel, build: Build, seed: int) -> Script[Checked]:
    excused = dict.fromkeys(kernel.known, "known") | dict.fromkeys(kernel.waive, "waived")
    if "repeat" in excused and kernel.same_as:
        excused.setdefault("same_as", "not run")
    jobs = [Job(0, name, case) for name in REQUIRED if name not in excused for case in CHECKS[name].cases(kernel, seed)]
    seen: dict[str, set[str]] = {name: set() for name in REQUIRED}
    # Large cases last, because from its first one on, an arm has the GPU to itself.
    for job in sorted(jobs, key=lambda job: job.needs_gpu):
        outcome = yield from ask(kernel, job)
        if outcome.status == "no compile":
            return Checked(None, {}, failure_of(outcome))
        for finding in outcome.findings:
            if finding.check not in excused:
                failure = f"{finding.check} at {job.case.describe(kernel)}:\n{finding.message}"
                return Checked(build, {finding.check: "fail"}, failure)
        seen[job.check].add(outcome.status)
    return Checked(build, {name: excused.get(name) or _status(seen[name]) for name in REQUIRED})


def _status(seen: set[str]) -> str:
    if "held" in seen:
        return "pass"
    if "toothless" in seen:
        return "vacuous"
    return "not run" if seen else "n/a"
