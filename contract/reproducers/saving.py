"""Shrinks each failing kernel of a run to its smallest failing case, and saves that as a reproducer."""

import hashlib
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from contract.cases.batch import Tensors
from contract.cases.case import Case, Origin, buffer_bytes
from contract.cases.edges import is_valid, varied_dims
from contract.cases.inputs import tensor_bytes
from contract.cases.shapes import MAX_HOST_EDGE_BYTES
from contract.devices.failures import Cause
from contract.devices.machine import Machine
from contract.errors import short_path
from contract.gates.checklist import KernelChecklist
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding
from contract.gates.harness import Harness
from contract.gates.jobs import Job, Query
from contract.gates.python_lines import python_lines
from contract.gates.results import Failure, KernelResult
from contract.reproducers.archive import pack
from contract.runner.scheduler import Runner, Script, ask
from contract.spec.files import files_of, forms_of
from contract.spec.model import Kernel
from contract.spec.paths import REPRODUCERS, is_in_site_packages

MAX_SAVED_INPUT_BYTES = 64 << 20
# A crash costs a new process, a large case may cost seconds, and a hang costs the whole time-out.
ATTEMPTS = {Cause.RESULT: 120, Cause.LAUNCH: 120, Cause.CRASH: 6, Cause.TIMEOUT: 0}
LARGE_ATTEMPTS = 40
SINGLE_STEPS = 9
_HIDDEN_IMPORT = re.compile(rb"sys\.path|addsitedir|spec_from_file_location|import_module|__import__")


def save_reproducers(
    runner: Runner, results: Iterable[tuple[KernelChecklist, KernelResult]], folder: Path, machine: Machine
) -> None:
    """For each kernel's first new failure. The others are usually the same fault again."""
    scripts = []
    for checklist, result in results:
        failure = next(
            (each for each in result.failures if each.rerun and not each.known and not each.stopped_by), None
        )
        if failure:
            findings = (finding for finding in checklist.findings() if finding.check == failure.check)
            finding = next(finding for finding in findings if failure.message.startswith(finding.message))
            scripts.append((result, _reproduce(checklist.kernel, finding, failure, folder, machine)))
    for result, note in runner.drive(scripts):
        result.notes += [note] if note else []


def _reproduce(
    kernel: Kernel, finding: Finding, failure: Failure, folder: Path, machine: Machine
) -> Script[str | None]:
    smallest = yield from shrink(kernel, finding)
    failure.smallest = smallest.case.describe(kernel)
    inputs = None
    if smallest.check != "limits" and smallest.case.origin is not Origin.WIDE:
        inputs = (yield from ask(kernel, Query("input bytes", _input_bytes), smallest.case)).answer
        if inputs is None and any(tensor.values.kind == "stored" for tensor in kernel.inputs.values()):
            return "no reproducer was saved, because its stored weights are too large"
    more_files: list[Path] = []
    python = [text for form in forms_of(kernel) for file, text in files_of(form).items() if file.suffix == ".py"]
    if any(map(_HIDDEN_IMPORT.search, python)):
        more_files = sorted(smallest.imported)
        if kernel.arrays:  # the finding lacks what a dry run imported, and all of it after a crash or a hang
            more_files += (yield from ask(kernel, Query("imported files", _imported_files), smallest.case)).answer or []
    # The hash keeps a failure of changed code from overwriting an earlier one.
    name = re.sub(r"[^\w.-]+", "_", f"{kernel.set}-{kernel.name}")[:100]
    identity = repr(
        (
            smallest.case.id,
            smallest.case.seed,
            smallest.message,
            kernel.label,
            kernel.source and kernel.source.fingerprint,
            machine.arch,
        )
    )
    name += f"-{smallest.check}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}.zip"
    return write_reproducer(folder, name, pack(kernel, smallest, inputs, machine, more_files), failure)


def _input_bytes(harness: Harness) -> Tensors | None:
    tensors = harness.state.maker.make(harness.kernel, harness.case).tensors
    harness.state.has_large |= harness.case.is_large
    fits = tensor_bytes(*tensors.values()) <= MAX_SAVED_INPUT_BYTES
    return {name: tensor.to_host() for name, tensor in tensors.items()} if fits else None


def _imported_files(harness: Harness) -> list[Path]:
    """Those that are not installed, and that the launcher's text does not show, such as a vendored package's."""
    return sorted(file for file in python_lines(harness, [harness.case]).imported if not is_in_site_packages(str(file)))


def write_reproducer(folder: Path, name: str, content: bytes, failure: Failure) -> str | None:
    """Returns a note if it cannot: that must not cost the verdict."""
    try:
        if not folder.exists():
            folder.mkdir(parents=True)
            if folder == REPRODUCERS:
                (folder / ".gitignore").write_text("*\n")
        (folder / name).write_bytes(content)
    except OSError as error:
        return f"no reproducer was saved in {short_path(folder)}: {error.strerror}"
    failure.reproducer = short_path(folder / name)
    failure.replay = f"kernelgate replay {shlex.quote(failure.reproducer)}"
    return None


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
    if not all(
        is_valid(form, {**form.shapes[0], **smaller.dims}, {**form.defaults, **smaller.params})
        for form in forms_of(kernel)
    ):
        return None
    if smaller.skip >= 0:
        smaller = replace(smaller, skip=min(smaller.skip, kernel.experts(smaller.values) - 1))
    if smaller.origin.is_gpu_sized:
        is_small = buffer_bytes(kernel, smaller.values) <= MAX_HOST_EDGE_BYTES
        smaller = replace(smaller, origin=Origin.EDGE if is_small else Origin.LARGE_EDGE)
    return smaller
