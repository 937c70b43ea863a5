"""Makes a reproducer for each failing kernel of a run."""

import hashlib
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from contract.cases.batch import Tensors
from contract.cases.case import Origin
from contract.cases.inputs import tensor_bytes
from contract.errors import short_path
from contract.gates.checklist import KernelLedger
from contract.gates.findings import Finding
from contract.gates.harness import Harness
from contract.gates.results import Failure, KernelResult
from contract.gates.tasks import Query
from contract.reproducers.archive import pack
from contract.reproducers.shrinking import shrink
from contract.runner.pool import Pool, Script, ask
from contract.spec.model import Kernel

DEFAULT_FOLDER = Path(".kernelgate")
MAX_SAVED_INPUT_BYTES = 64 << 20


def save_reproducers(
    pool: Pool, results: Iterable[tuple[KernelLedger, KernelResult]], folder: Path, device: str
) -> None:
    """For each kernel's first new failure. The others are usually the same fault again."""
    scripts = []
    for ledger, result in results:
        failure = next((each for each in result.failures if each.rerun and not each.known), None)
        if failure:
            findings = (finding for finding in ledger.findings() if finding.check == failure.check)
            finding = next(finding for finding in findings if failure.message.startswith(finding.message))
            scripts.append((result, _reproduce(ledger.kernel, finding, failure, folder, device)))
    for result, note in pool.drive(scripts):
        result.notes += [note] if note else []


def _reproduce(kernel: Kernel, finding: Finding, failure: Failure, folder: Path, device: str) -> Script[str | None]:
    smallest = yield from shrink(kernel, finding)
    failure.smallest = smallest.case.describe(kernel)
    inputs = None
    if smallest.check != "limits" and smallest.case.origin is not Origin.WIDE:
        inputs = (yield from ask(kernel, Query("input bytes", _input_bytes), smallest.case)).answer
        if inputs is None and any(tensor.values.kind == "stored" for tensor in kernel.inputs.values()):
            return "no reproducer was saved, because its stored weights are too large"
    # The hash keeps a failure of changed code from overwriting an earlier one.
    name = re.sub(r"[^\w.-]+", "_", f"{kernel.set}-{kernel.name}")[:100]
    identity = repr(
        (
            smallest.case.id,
            smallest.case.seed,
            smallest.message,
            kernel.label,
            kernel.source and kernel.source.fingerprint,
        )
    )
    name += f"-{smallest.check}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}.zip"
    return write_reproducer(folder, name, pack(kernel, smallest, inputs, device), failure)


def _input_bytes(harness: Harness) -> Tensors | None:
    tensors = harness.workshop.maker.make(harness.kernel, harness.case).tensors
    harness.workshop.has_large |= harness.case.is_large
    fits = tensor_bytes(*tensors.values()) <= MAX_SAVED_INPUT_BYTES
    return {name: tensor.to_host() for name, tensor in tensors.items()} if fits else None


def write_reproducer(folder: Path, name: str, content: bytes, failure: Failure) -> str | None:
    """Returns a note if it cannot: that must not cost the verdict."""
    try:
        if not folder.exists():
            folder.mkdir(parents=True)
            if folder == DEFAULT_FOLDER:
                (folder / ".gitignore").write_text("*\n")
        (folder / name).write_bytes(content)
    except OSError as error:
        return f"no reproducer was saved in {short_path(folder)}: {error.strerror}"
    failure.reproducer = short_path(folder / name)
    failure.replay = f"kernelgate replay {shlex.quote(failure.reproducer)}"
    return None
