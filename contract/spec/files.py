"""Every file that a kernel's verdict depends on, apart from stored weights."""

import ast
import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from contract.spec.functions import Function
from contract.spec.model import Kernel
from contract.spec.paths import bundled_suite
from contract.spec.sources import read_source

_CPP_FILE = re.compile(r"""["']/?([\w./ -]{1,200}\.(?:cu|cpp|cc))["']""")


def forms_of(kernel: Kernel) -> list[Kernel]:
    """`same_as` runs the partner too."""
    return [kernel, *([kernel.same_as] if kernel.same_as else [])]


def functions_of(kernel: Kernel) -> list[Function]:
    generators = [tensor.values.function for tensor in (*kernel.inputs.values(), *kernel.derived.values())]
    named = (kernel.reference, kernel.rule, kernel.setup, kernel.launch, *generators)
    return [function for function in named if isinstance(function, Function)]


def files_of(kernel: Kernel, functions: Sequence[Function] = ()) -> dict[Path, bytes]:
    """Its sources, and the files of these functions, or else of all its functions."""
    files = {file: text.encode() for file, text in kernel.source.files.items()} if kernel.source else {}
    waiting = [(function.file, function.file.parent) for function in functions or functions_of(kernel)]
    while waiting:
        file, folder = waiting.pop(0)
        if file not in files:
            files[file] = kernel.edits.texts[file].encode() if file in kernel.edits.texts else file.read_bytes()
            waiting += [(imported, folder) for imported in _imported_from(folder, files[file])]
            files |= _extension_files(file.parent, files[file])
    return files


def launcher_files(kernel: Kernel) -> list[Path]:
    """The Python files of its launchers, and those that they import from beside them."""
    launchers = [steps for steps in (kernel.setup, kernel.launch) if isinstance(steps, Function)]
    return [file for file in files_of(kernel, launchers) if file.suffix == ".py"] if launchers else []


def _extension_files(folder: Path, python: bytes) -> dict[Path, bytes]:
    """The C++ files that a launcher names for `cpp_extension.load`, as far as its text shows them."""
    names = _CPP_FILE.findall(python.decode(errors="replace")) if b"cpp_extension" in python else []
    found = [Path(os.path.normpath(folder / name)) for name in names]
    sources = [read_source(file) for file in found if file.is_file()]
    return {file: text.encode() for source in sources for file, text in source.files.items()}


def _imported_from(folder: Path, source: bytes) -> Iterator[Path]:
    """The modules and packages in the folder that this source imports."""
    names = _imported_names(source)
    if folder == bundled_suite() / "references":
        names = [name.removeprefix("contract.references.") for name in names]
    for top in dict.fromkeys(name.partition(".")[0] for name in names):
        if os.path.exists(f"{folder}/{top}.py"):  # noqa: PTH110 (several times as fast)
            yield folder / f"{top}.py"
        if top != "contract" and os.path.isdir(f"{folder}/{top}"):  # noqa: PTH112
            yield from sorted((folder / top).rglob("*.py"))


@functools.lru_cache(maxsize=1024)
def _imported_names(source: bytes) -> list[str]:
    names: list[str] = []
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
    return names
