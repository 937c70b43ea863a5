"""Examines one case of one check, and turns whatever happens into an Outcome."""

import contextlib
from dataclasses import replace

from contract.cases.case import Case
from contract.cases.shapes import is_option
from contract.compile.nvrtc import CompileFailed
from contract.devices.failures import CannotRehearse, CannotRun, CaptureFailed, ContextLost, LaunchFailed
from contract.errors import Refused
from contract.gates.findings import Finding, NotRun, Outcome, Violation
from contract.gates.harness import Harness, Workshop
from contract.gates.table import STEPS
from contract.spec.model import Kernel


def examine(workshop: Workshop, kernel: Kernel, check: str, case: Case) -> Outcome:
    harness = Harness(workshop, kernel, case)
    outcome = _attempt(harness, check)
    seen = list(dict.fromkeys(harness.seen))
    sighted = {each.check: each.message for each in reversed(seen) if each.check}
    causes = [each.message for each in seen if each.explains and each.check != check][:2]
    own = [replace(f, message="\n".join([f.message, *(f"also seen: {c}" for c in causes)])) for f in outcome.findings]
    watched = [Finding(name, case, message, during=check) for name, message in sighted.items() if STEPS[check].gate]
    resized = None if harness.case is case else harness.case
    if is_option(kernel, case) and outcome.status == "held" and STEPS[check].gate == 1:
        outcome = replace(outcome, launches="; ".join(map(str, harness.launches)), consulted=harness.consulted)
    return replace(
        outcome,
        findings=tuple(replace(finding, case=case, resized=resized) for finding in (*watched, *own)),
        remarks=tuple(each.message for each in seen if each.check is None),
        answer=harness.answer,
        fingerprint=harness.fingerprint,
        inputs_fingerprint=harness.inputs_fingerprint,
    )


def _attempt(harness: Harness, check: str) -> Outcome:
    def failed(message: str, **details: object) -> Outcome:
        return Outcome("failed", findings=(Finding(check, harness.case, message, check, **details),))  # type: ignore[arg-type]

    try:
        return Outcome("held" if STEPS[check].examine(harness) else "toothless")
    except Violation as violation:
        return failed(str(violation), is_comparison=violation.is_comparison, picture=violation.picture)
    except LaunchFailed as failure:
        harness.workshop.is_spent |= isinstance(failure, ContextLost | CaptureFailed)
        return failed(str(failure), cause=failure.cause)
    except Refused as refusal:
        declared = (*harness.kernel.shapes, *harness.kernel.served, *harness.kernel.over_cap)
        if harness.case.dims in declared and harness.case.params == harness.kernel.defaults:
            with contextlib.suppress(Refused):
                if _serves(harness):
                    return Outcome("declined", str(refusal))
            return failed(f"the launcher refuses a shape that the contract declares: {refusal}", cause="launch")
        return Outcome("declined", str(refusal))
    except NotRun as reason:
        return Outcome("not run", str(reason), lacked_memory=isinstance(reason.__cause__, MemoryError))
    except MemoryError:
        harness.workshop.drop_large()
        return Outcome("not run", "their buffers do not fit in memory here", lacked_memory=True)
    except CannotRehearse as reason:
        return Outcome("not run", f"the launches cannot be known without running them: {reason}")
    except CannotRun as reason:
        return Outcome("cannot run", str(reason))
    except CompileFailed as error:
        return Outcome("no compile", str(error))


def _serves(harness: Harness) -> bool:
    """Whether the launcher takes the case itself, so that what it refused was a slice of it."""
    try:
        return bool(harness.launcher.rehearse(harness.case.values))
    except (CannotRehearse, LaunchFailed):
        return False
