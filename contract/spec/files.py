"""Every file that a kernel's verdict depends on, apart from stored weights."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path

from contract.spec.functions import Function
from contract.spec.model import Kernel


def functions_of(kernel: Kernel) -> list[Function]:
    generators = [tensor.values.function for tensor in kernel.inputs.values()]
    named = (kernel.reference, kernel.rule, kernel.setup, kernel.launch, *generators)
    return [function for function in named if isinstance(function, Function)]


def files_of(kernel: Kernel) -> dict[Path, bytes]:
    files = {file: text.encode() for file, text in kernel.source.files.items()} if kernel.source else {}
    waiting = [(function.file, function.file.parent) for function in functions_of(kernel)]
    while waiting:
        file, folder = waiting.pop(0)
        if file not in files:
            files[file] = file.read_bytes()
            waiting += [(imported, folder) for imported in _imported_from(folder, files[file])]
    return files


def _imported_from(folder: Path, source: bytes) -> Iterator[Path]:
    """The modules and packages in the folder that this source imports."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            for top in (name.partition(".")[0] for name in names):
                yield from folder.glob(f"{top}.py")
                yield from sorted((folder / top).rglob("*.py")) if top != "contract" else ()
