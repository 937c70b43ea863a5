"""All that is known of a kernel's dependencies before it runs."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from contract.compile import nvcc, nvrtc
from contract.dependencies.states import Dependency, Kind, digest_of, installation, state_of
from contract.devices.machine import Machine
from contract.devices.sanitizer import find_sanitizer
from contract.spec.files import files_of, forms_of, functions_of
from contract.spec.model import Control, Kernel

_NATIVE_SETTINGS = re.compile(
    r"CU|NV|PTX|TRITON|MLIR|LLVM|TORCH|PYTORCH|ATEN|MKL|OMP|OPENBLAS|ONEDNN|DNNL|NPY|PYTHON|KERNELGATE|LD_|GCC_"
    r"|(PATH|CC|CXX|CPATH|C_INCLUDE_PATH|CPLUS_INCLUDE_PATH|LIBRARY_PATH|COMPILER_PATH)$"
)
"""The variables that compilers, drivers and native libraries read. Those that Python reads are seen as it does."""
_NO_PART_OF_THE_ENTRY = ("where", "identity", "same_as", "dependency_log")


def environment_key(machine: Machine) -> str:
    found = (nvcc.find_nvcc(), nvcc.find_cxx(), find_sanitizer())
    tools = [(tool, state_of(Dependency(Kind.FILE, str(tool)))) for tool in found if tool]
    variables = sorted(each for each in os.environ.items() if _NATIVE_SETTINGS.match(each[0]))
    driver = _text_of("/proc/driver/nvidia/version")
    processor = re.findall(r"^(?:model name|flags).*", _text_of("/proc/cpuinfo", 8192), re.M)[:2]
    return digest_of((installation(), machine, nvrtc.identity(), tools, variables, driver, processor))


def entry_key(kernel: Kernel) -> str:
    """Of the fields in the contract, however they are written there."""
    names = [field.name for field in dataclasses.fields(kernel) if field.name not in _NO_PART_OF_THE_ENTRY]
    partner = kernel.same_as and entry_key(kernel.same_as)
    return digest_of(([getattr(kernel, name) for name in names], partner))


def subject_key(subject: Kernel | Control) -> str:
    """Of the entry, and of the text of its sources, its headers and the Python files that a report lists."""
    kernel = subject.kernel if isinstance(subject, Control) else subject
    planted = isinstance(subject, Control) and (subject.of.label, subject.of.waive, subject.expect, subject.by)
    texts = [
        (str(file), hashlib.sha256(content).hexdigest())
        for form in forms_of(kernel)
        for file, content in files_of(form).items()
    ]
    return digest_of((entry_key(kernel), planted, texts, dict(kernel.edits.texts)))


def named_files(kernel: Kernel) -> Iterator[Dependency]:
    """Those that the contract names and a worker reads, perhaps only for an earlier kernel."""
    for form in forms_of(kernel):
        files = [function.file for function in functions_of(form)]
        for weights in filter(None, (tensor.values.file for tensor in form.inputs.values())):
            files += [weights, *_shards_of(weights)]
        yield from (Dependency(Kind.FILE, str(file)) for file in files)


def _shards_of(weights: Path) -> set[Path]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # a worker has the words
        if weights.suffix == ".json":
            return {weights.parent / shard for shard in json.loads(weights.read_bytes())["weight_map"].values()}
    return set()


def _text_of(file: str, most: int = -1) -> str:
    with contextlib.suppress(OSError), Path(file).open(errors="replace") as stream:
        return stream.read(most)
    return ""
