"""What a worker can be asked to do with a case, a check or a query, and how whatever happens becomes an Outcome."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Generic

from contract.cases.case import Case, SanitizerTool, Variation, distinct
from contract.cases.shapes import Shapes, shapes_of
from contract.compile.nvrtc import CompileFailed
from contract.devices.coverage import Coverage
from contract.devices.failures import CannotRun, CaptureFailed, Cause, ContextLost, LaunchFailed, NeedsRealRun
from contract.errors import Refused
from contract.gates.autotuning import under_configs
from contract.gates.findings import Answer, Finding, NoOwnLaunch, Outcome, Status, Violation, without_numbers
from contract.gates.harness import Harness, WorkerState
from contract.gates.not_run import NotRun, Why
from contract.spec.imports import IMPORTS
from contract.spec.model import Kernel


@dataclass(frozen=True)
class CheckPart:
    """More cases of a check, which are examined in another way and reported under its name."""

    variation: type[Variation]
    list_cases: Callable[[Shapes], list[Case]]
    examine: Callable[[Harness], bool]
    promise: str
    """What the contract has opted in to. It ends each finding."""


class Compares(Enum):
    """How far a check rests on comparing the bytes of two runs, which needs the kernel to repeat."""

    NO = "no"
    PARTLY = "partly"
    ONLY = "only"


@dataclass(frozen=True)
class Check:
    name: str
    gate: int
    list_cases: Callable[[Shapes], list[Case]]
    """With no cases, the check does not apply to the kernel."""
    examine: Callable[[Harness], bool]
    """Raises Violation or NotRun, or returns whether the case could have failed."""
    cost: int = 100
    """Only the order counts: a mutant meets the cheapest check first."""
    compares: Compares = Compares.NO
    launches: bool = True
    watches: bool = False
    """Whether it also fails on a diagnostic from another check's launches."""
    on_emulator: bool = False
    """Whether a GPU run has its cases emulated."""
    sanitizer: SanitizerTool | None = None
    vacuous_because: str = "there was nothing to compare"
    parts: tuple[CheckPart, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, since one goes to a worker with every job."""
        return _check_named, (self.name,)

    def cases(self, kernel: Kernel, seed: int, branches: Sequence[Case] = ()) -> list[Case]:
        shapes = shapes_of(kernel, seed).with_branches(branches)
        if self.name not in shapes.by_check:
            of_parts = [case for part in self.parts for case in part.list_cases(shapes)]
            shapes.by_check[self.name] = distinct(self.list_cases(shapes) + of_parts)
        return list(shapes.by_check[self.name])

    def run(self, harness: Harness) -> Outcome[None]:
        examine = (self.part_for(harness.case) or self).examine
        return Outcome(Status.HELD if under_configs(harness, self.name, examine) else Status.VACUOUS)

    def part_for(self, case: Case) -> CheckPart | None:
        return next((part for part in self.parts if isinstance(case.variation, part.variation)), None)


def _check_named(name: str) -> Check:
    from contract.gates.checks import CHECKS  # they import this file

    return CHECKS[name]


@dataclass(frozen=True)
class Query(Generic[Answer]):
    name: str
    answer: Callable[[Harness], Answer]
    launches: bool = True

    def run(self, harness: Harness) -> Outcome[Answer]:
        return Outcome(Status.HELD, answer=self.answer(harness))


@dataclass(frozen=True)
class Job:
    task: Check | Query[Any]
    case: Case
    index: int = 0
    """Its place in a checklist."""

    @property
    def check(self) -> str:
        return self.task.name

    @property
    def needs_gpu(self) -> bool:
        return self.case.needs_gpu and self.task.launches

    @property
    def needs_emulator(self) -> bool:
        is_watched = isinstance(self.task, Check) and self.task.on_emulator and not self.case.sanitizer
        return is_watched or self.case.needs_emulator

    @property
    def is_in_gate_1(self) -> bool:
        return isinstance(self.task, Check) and self.task.gate == 1


def examine(state: WorkerState, kernel: Kernel, job: Job) -> Outcome:
    harness, check, case = Harness(state, kernel, job.case), job.check, job.case
    harness.launcher.entries_used.clear()
    outcome = _attempt(harness, job)
    seen = list(dict.fromkeys(harness.seen))
    failing = {each.check: each.message for each in reversed(seen) if each.check and isinstance(job.task, Check)}
    # A failing diagnostic comes first: a library's discarded reads of shared memory are many, and mean little.
    causes = sorted((each for each in seen if each.explains and each.check != check), key=lambda each: not each.check)
    also = [f"also seen: {each.message}" for each in causes[:2]]
    root = next((name for name in ("guards", "race") if name in failing), "")
    own = [replace(f, message="\n".join([f.message, *also]), root=root or f.root) for f in outcome.findings]
    watched = [Finding(name, case, message, check, root=name) for name, message in failing.items()]
    if "race" in failing and kernel.promises("race") and kernel.promises("repeat"):  # its bytes may differ on any run
        watched.append(Finding("repeat", case, failing["race"], check, root="race"))
    resized = None if harness.case is case else harness.case
    imported = IMPORTS.users_files() if watched or own else frozenset()
    return replace(
        outcome,
        findings=tuple(replace(finding, case=case, resized=resized, imported=imported) for finding in (*watched, *own)),
        remarks=tuple(each.message for each in seen if each.check is None),
        evidence=harness.evidence,
        coverage=Coverage.joined(harness.coverage),
        configs=harness.configs,
        entries=frozenset(harness.launcher.entries_used),
    )


def _attempt(harness: Harness, job: Job) -> Outcome:
    def failed(message: str, **details: Any) -> Outcome:
        part = job.task.part_for(job.case) if isinstance(job.task, Check) else None
        message += f"\n{part.promise}" if part else ""
        return Outcome(Status.FAILED, findings=(Finding(job.check, harness.case, message, job.check, **details),))

    try:
        if (job.needs_emulator or job.case.sanitizer is SanitizerTool.RACECHECK) and not harness.launcher.has_kernels:
            raise NoOwnLaunch
        return job.task.run(harness)
    except NoOwnLaunch:
        return Outcome(Status.NOT_APPLICABLE)
    except Violation as violation:
        return failed(str(violation), is_comparison=violation.is_comparison, picture=violation.picture)
    except LaunchFailed as failure:
        harness.state.is_spent |= isinstance(failure, ContextLost | CaptureFailed)
        return failed(str(failure), cause=failure.cause, root=without_numbers(str(failure)))
    except Refused as refusal:
        declared = (*harness.kernel.shapes, *harness.kernel.served, *harness.kernel.over_cap)
        if harness.case.dims in declared and harness.case.params == harness.kernel.defaults:
            with contextlib.suppress(Refused):
                if _serves(harness):
                    return Outcome(Status.DECLINED, str(refusal))
            message = f"the launcher refuses a shape that the contract declares: {refusal}"
            return failed(message, cause=Cause.LAUNCH, root=without_numbers(message))
        return Outcome(Status.DECLINED, str(refusal))
    except NotRun as reason:
        return Outcome(Status.NOT_RUN, str(reason), lacked_memory=isinstance(reason.__cause__, MemoryError))
    except MemoryError:
        harness.state.drop_large()
        return Outcome(Status.NOT_RUN, Why.BUFFERS_TOO_LARGE, lacked_memory=True)
    except NeedsRealRun as reason:
        return Outcome(Status.NOT_RUN, Why.NEEDS_A_REAL_RUN.format(reason))
    except CannotRun as reason:
        return Outcome(Status.CANNOT_RUN, str(reason))
    except CompileFailed as error:
        if target := harness.executor.needed_target():
            elsewhere = f"it compiles for {target}, and not for {harness.device.arch}; --arch {target} emulates that"
            return Outcome(Status.CANNOT_RUN, f"{elsewhere}\n{error}")
        return Outcome(Status.NO_COMPILE, str(error))


def _serves(harness: Harness) -> bool:
    """Whether the launcher takes the case itself, so that what it refused was a slice of it."""
    try:
        return bool(harness.launcher.dry_run(harness.case.values))
    except (NeedsRealRun, LaunchFailed):
        return False
