"""Tries one mutant: whether its code differs at all, then the cheapest checks first, until one is red."""

import functools
import math
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from contract.cases.case import Case, Origin, SanitizerTool
from contract.cases.shapes import shapes_of
from contract.compile.code import Code
from contract.devices.device import Conditions
from contract.devices.failures import Cause
from contract.errors import NoVerdict
from contract.gates.checklist import Checklist
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding, Outcome, Status, repeats
from contract.gates.harness import Harness
from contract.gates.jobs import Job, Query
from contract.gates.judging import plain_results
from contract.gates.scope import Scope, sanitized
from contract.mutation.mutants import Mutant
from contract.mutation.python_code import PythonCode, python_code_at
from contract.runner.scheduler import Script, ask
from contract.spec.model import Kernel

USUAL_TESTS = {
    "normalised squared error 5e-4": lambda error, wanted: np.sum(error**2) <= 5e-4 * np.sum(wanted**2),
    "atol 2e-2": lambda error, wanted: np.all(error <= 2e-2),
    "atol = rtol = 1e-2": lambda error, wanted: np.all(error <= 1e-2 + 1e-2 * np.abs(wanted)),
}
GLANCE_CASES = 4
COSTLY_STAGES = ("wide", "emulated", *SanitizerTool, "served", "limits")
"""`limits` comes last, since it compiles each kernel for every target."""


def _code(harness: Harness) -> Code:
    return harness.launcher.code()


def _run_usual_tests(harness: Harness) -> dict[str, bool] | None:
    """The test that people write by hand: one shape, normal values, zeroed outputs, and a fixed tolerance."""
    inputs = harness.inputs(harness.case.but(pattern="plain"))
    outputs = harness.run(inputs, Conditions(fill=0, guard=0))
    pairs = [(outputs[name].decode(), wanted) for name, wanted in plain_results(harness.kernel, inputs).items()]
    if not all(isinstance(wanted, np.ndarray) and math.prod(wanted.shape) == got.size for got, wanted in pairs):
        return None
    with np.errstate(all="ignore"):
        return {name: all(holds(np.abs(a - b), b) for a, b in pairs) for name, holds in USUAL_TESTS.items()}


CODE = Query("code", _code, launches=False)
USUAL_TEST_RESULTS = Query("usual tests", _run_usual_tests)


@dataclass(frozen=True)
class MutantResult:
    status: str
    """caught, missed, equivalent or unviable."""
    detail: str = ""
    usual: Mapping[str, bool] = field(default_factory=dict)
    """For each of the usual tests that applies, whether it catches the mutant."""


SAME_CODE = MutantResult("equivalent", "it compiles to the same code")


@dataclass(frozen=True, eq=False)
class Baseline:
    scope: Scope
    codes: Mapping[Kernel, Code | PythonCode]
    branches: Mapping[Kernel, Sequence[Case]]
    usual: Mapping[Kernel, Mapping[str, bool]]
    """Which usual tests each clean kernel passes. Empty unless they are being compared."""
    entries: Mapping[Kernel, "EntriesByJob"] = field(default_factory=dict)


EntriesByJob = Mapping[tuple[str, str], frozenset[str]]
"""By check and case id, all the entries that a job used when the clean kernel passed it."""


def entries_by_job(checklist: Checklist) -> EntriesByJob:
    """`same_as` also runs another kernel, and `limits` the code of other targets."""
    return {
        (job.check, job.case.id): outcome.entries
        for job, outcome in checklist.results()
        if outcome.status in (Status.HELD, Status.VACUOUS) and outcome.entries and not outcome.findings
        if job.task.launches and job.check != "same_as"
    }


def try_mutant(mutant: Mutant, baseline: Baseline) -> Script[MutantResult]:
    # A wide output shows a small error that a narrow one would round away.
    kernels = sorted(mutant.kernels, key=lambda kernel: -max(each.format.levels for each in kernel.outputs.values()))
    changed: dict[Kernel, Kernel] = {}
    unchanged_entries: dict[Kernel, frozenset[str]] = {}
    result = None

    def first_red(clean: Kernel, stage: str | SanitizerTool) -> Script[MutantResult | None]:
        """A job that uses only entries whose code is as it was would repeat the clean kernel's."""
        used, unchanged = baseline.entries.get(clean, {}), unchanged_entries.get(clean, frozenset())
        repeated = {key for key, entries in used.items() if entries <= unchanged}
        jobs = [job for job in _jobs(clean, baseline, stage) if (job.check, job.case.id) not in repeated]
        return _first_red(changed[clean], jobs, baseline.scope)

    for clean in kernels:
        planted = mutant.planted_in(clean)
        if isinstance(code := baseline.codes[clean], Code):
            outcome = yield from ask(planted, CODE, shapes_of(clean, baseline.scope.seed).first)
            if outcome.answer is None:
                return _unviable(outcome)
            if outcome.answer.is_same_as(code):
                continue
            unchanged_entries[clean] = code.entries_unchanged_in(outcome.answer)
        changed[clean] = planted
        if result := (yield from first_red(clean, "glance")):
            break
        # Most faults that a glance misses show in any kernel, so try one in full before compiling the others.
        if len(changed) == 1 and (result := (yield from first_red(clean, "small"))):
            break
    if not changed:
        return SAME_CODE
    rest = [(clean, "small") for clean in list(changed)[1:]] + [
        (clean, stage) for stage in COSTLY_STAGES for clean in changed
    ]
    for clean, stage in () if result else rest:
        if result := (yield from first_red(clean, stage)):
            break
    if not result and mutant.in_triton and (yield from _has_the_same_ptx(changed, baseline)):
        return SAME_CODE
    result = result or MutantResult("missed")
    if result.status == "unviable" or not baseline.usual:
        return result
    return MutantResult(result.status, result.detail, (yield from _usual_tests(mutant, baseline)))


def _has_the_same_ptx(changed: Mapping[Kernel, Kernel], baseline: Baseline) -> Script[bool]:
    """It is asked last, because it needs every specialisation compiled: one may fold away what another does not."""
    for clean, planted in changed.items():
        cases = every_case(clean, baseline.scope, baseline.branches[clean])
        outcome = yield from ask(planted, python_code_at(cases), shapes_of(clean, baseline.scope.seed).first)
        if outcome.answer is None or outcome.answer.ptx != baseline.codes[clean].ptx:
            return False
    return True


def every_case(kernel: Kernel, scope: Scope, branches: Sequence[Case]) -> list[Case]:
    return [
        case for name in _counted(kernel, scope.checks) for case in CHECKS[name].cases(kernel, scope.seed, branches)
    ]


def _unviable(outcome: Outcome) -> MutantResult:
    return MutantResult("unviable", outcome.reason.partition("\n")[0])


def _first_red(kernel: Kernel, jobs: list[Job], scope: Scope) -> Script[MutantResult | None]:
    for job in jobs:
        outcome = scope.counted(job, (yield kernel, job))
        red = _red_in(outcome, kernel, scope)
        # Other mutants hang and crash on the same GPU meanwhile, and must not be what makes this one red.
        if red and (red.cause is Cause.TIMEOUT or job.needs_gpu or job.case.sanitizer):
            again = replace(kernel, identity=uuid.uuid4())  # a worker remembers runs by identity
            outcome = scope.counted(job, (yield again, job))
            red = _red_in(outcome, kernel, scope)
        if outcome.status in (Status.NO_COMPILE, Status.CANNOT_RUN):
            return _unviable(outcome)
        if red:
            return MutantResult(
                "caught", f"{red.check} of {kernel.name}" + f", by {red.cause}" * (red.cause is not Cause.RESULT)
            )
    return None


def _red_in(outcome: Outcome, kernel: Kernel, scope: Scope) -> Finding | None:
    _raise_if_error(outcome)
    counted = _counted(kernel, scope.checks)
    return next((f for f in outcome.findings if f.check in counted and (repeats(kernel) or not f.is_comparison)), None)


def _usual_tests(mutant: Mutant, baseline: Baseline) -> Script[dict[str, bool]]:
    caught: dict[str, bool] = {}
    for clean in mutant.kernels:
        names = [name for name, passes in baseline.usual[clean].items() if passes and not caught.get(name)]
        if names:
            outcome = yield from ask(
                mutant.planted_in(clean), USUAL_TEST_RESULTS, shapes_of(clean, baseline.scope.seed).first
            )
            _raise_if_error(outcome)
            caught |= {name: not (outcome.answer and outcome.answer[name]) for name in names}
    return caught


def _raise_if_error(outcome: Outcome) -> None:
    if outcome.status is Status.ERROR:
        raise NoVerdict(outcome.reason)


def _counted(kernel: Kernel, checks: Collection[str]) -> list[str]:
    """A check that is known to fail, or is waived, cannot take the credit."""
    return sorted(filter(kernel.promises, set(checks)), key=lambda name: CHECKS[name].cost)


@functools.cache
def _jobs(kernel: Kernel, baseline: Baseline, stage: str | SanitizerTool) -> list[Job]:
    scope, branches = baseline.scope, baseline.branches[kernel]
    jobs = [
        Job(CHECKS[name], case)
        for name in _counted(kernel, scope.checks)
        # The corner where every dim is ragged meets the most faults.
        for case in sorted(
            CHECKS[name].cases(kernel, scope.seed, branches), key=lambda case: case.origin is not Origin.CORNER
        )
    ]
    if isinstance(stage, SanitizerTool):
        return [job for job in sanitized(kernel, scope, jobs) if job.case.sanitizer is stage]
    if stage == "emulated":  # on a GPU they need another worker, so they go together
        return [job for job in jobs if job.needs_emulator and scope.has_gpu]
    jobs = [job for job in jobs if not (job.needs_emulator and scope.has_gpu)]
    if stage in ("wide", "limits"):
        return [job for job in jobs if job.check == stage and (scope.has_gpu or not job.needs_gpu)]
    if stage == "served":
        return [job for job in jobs if job.needs_gpu and scope.has_gpu and job.check != "wide"]
    small = [job for job in jobs if not job.needs_gpu and job.check not in ("wide", "limits")]
    return small[:GLANCE_CASES] if stage == "glance" else small[GLANCE_CASES:]
