"""Looks for the smallest valid shape at which a finding's check still fails in the same way."""

from dataclasses import replace

from contract.cases.case import Case, Origin, buffer_bytes
from contract.cases.edges import is_valid, varied_dims
from contract.cases.shapes import MAX_HOST_EDGE_BYTES
from contract.devices.failures import Cause
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding
from contract.gates.tasks import Job
from contract.runner.pool import Script
from contract.spec.model import Kernel

# A crash costs a new process, a large case may cost seconds, and a hang costs the whole time-out.
ATTEMPTS = {Cause.RESULT: 120, Cause.LAUNCH: 120, Cause.CRASH: 6, Cause.TIMEOUT: 0}
LARGE_ATTEMPTS = 40
SINGLE_STEPS = 9


def shrink(kernel: Kernel, finding: Finding) -> Script[Finding]:
    """Dims that the contract does not list keep their sizes, since no others are promised to work."""
    if finding.case.origin is Origin.WIDE:
        return finding
    budget = min(ATTEMPTS[finding.cause], LARGE_ATTEMPTS) if finding.case.is_large else ATTEMPTS[finding.cause]
    tried: set[str] = set()
    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        for name, dim in varied_dims(kernel).items():
            # In steps: `passing` is too small to fail, and the finding's own size fails.
            passing, stride = max(dim.min // dim.step, 1) - 1, 1
            while (gap := finding.case.dims[name] // dim.step - passing) > 1 and len(tried) < budget:
                steps = passing + min(stride, gap // 2)
                smaller = None
                case = _resized(kernel, finding.case, name, steps * dim.step)
                if case and case.id not in tried:
                    tried.add(case.id)
                    outcome = yield kernel, Job(CHECKS[finding.during], case)
                    smaller = next(
                        (f for f in outcome.findings if (f.check, f.cause) == (finding.check, finding.cause)), None
                    )
                if smaller:
                    finding, has_shrunk = smaller, True
                else:
                    # Small sizes one by one, since a fault at a ragged size comes and goes; then by halves.
                    passing, stride = steps, 1 if steps < SINGLE_STEPS else gap
    return finding


def _resized(kernel: Kernel, case: Case, name: str, size: int) -> Case | None:
    smaller = case.resized(**{name: size})
    forms = [kernel, *([kernel.same_as] if kernel.same_as else [])]
    if not all(
        is_valid(form, {**form.shapes[0], **smaller.dims}, {**form.defaults, **smaller.params}) for form in forms
    ):
        return None
    if smaller.skip >= 0:
        smaller = replace(smaller, skip=min(smaller.skip, kernel.experts(smaller.values) - 1))
    if smaller.origin.is_gpu_sized:
        is_small = buffer_bytes(kernel, smaller.values) <= MAX_HOST_EDGE_BYTES
        smaller = replace(smaller, origin=Origin.EDGE if is_small else Origin.LARGE_EDGE)
    return smaller
