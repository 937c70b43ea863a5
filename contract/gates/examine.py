"""Examines one case of one check, and turns whatever happens into an Outcome."""

import contextlib
from dataclasses import replace
from typing import Any

from contract.compile.nvrtc import CompileFailed
from contract.devices.failures import CannotRun, CaptureFailed, Cause, ContextLost, LaunchFailed, NeedsRealRun
from contract.errors import Refused
from contract.gates.findings import Finding, Outcome, Status, Violation
from contract.gates.harness import Harness, WorkerState
from contract.gates.not_run import NotRun, Why
from contract.gates.tasks import Check, Job
from contract.spec.model import Kernel


def examine(state: WorkerState, kernel: Kernel, job: Job) -> Outcome:
    harness, check, case = Harness(state, kernel, job.case), job.check, job.case
    outcome = _attempt(harness, job)
    seen = list(dict.fromkeys(harness.seen))
    failing = {each.check: each.message for each in reversed(seen) if each.check and isinstance(job.task, Check)}
    causes = [each.message for each in seen if each.explains and each.check != check][:2]
    own = [replace(f, message="\n".join([f.message, *(f"also seen: {c}" for c in causes)])) for f in outcome.findings]
    watched = [Finding(name, case, message, during=check) for name, message in failing.items()]
    resized = None if harness.case is case else harness.case
    return replace(
        outcome,
        findings=tuple(replace(finding, case=case, resized=resized) for finding in (*watched, *own)),
        remarks=tuple(each.message for each in seen if each.check is None),
        evidence=harness.evidence,
    )


def _attempt(harness: Harness, job: Job) -> Outcome:
    def failed(message: str, **details: Any) -> Outcome:
        part = job.task.part_for(job.case) if isinstance(job.task, Check) else None
        message += f"\n{part.promise}" if part else ""
        return Outcome(Status.FAILED, findings=(Finding(job.check, harness.case, message, job.check, **details),))

    try:
        return job.task.run(harness)
    except Violation as violation:
        return failed(str(violation), is_comparison=violation.is_comparison, picture=violation.picture)
    except LaunchFailed as failure:
        harness.state.is_spent |= isinstance(failure, ContextLost | CaptureFailed)
        return failed(str(failure), cause=failure.cause)
    except Refused as refusal:
        declared = (*harness.kernel.shapes, *harness.kernel.served, *harness.kernel.over_cap)
        if harness.case.dims in declared and harness.case.params == harness.kernel.defaults:
            with contextlib.suppress(Refused):
                if _serves(harness):
                    return Outcome(Status.DECLINED, str(refusal))
            return failed(f"the launcher refuses a shape that the contract declares: {refusal}", cause=Cause.LAUNCH)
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
        return Outcome(Status.NO_COMPILE, str(error))


def _serves(harness: Harness) -> bool:
    """Whether the launcher takes the case itself, so that what it refused was a slice of it."""
    try:
        return bool(harness.launcher.dry_run(harness.case.values))
    except (NeedsRealRun, LaunchFailed):
        return False
