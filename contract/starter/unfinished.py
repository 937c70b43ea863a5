"""Refuses a draft that still holds a TODO, and says which line to fill in next."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contract.errors import Location
from contract.spec.document import KeyPath, read_document

if TYPE_CHECKING:
    from contract.spec.model import Contract

TODO = "TODO"
UNWRITTEN_FORMULA = f'raise NotImplementedError("{TODO}: write the formula")'

# A TODO in a comment, a reason or a path is the author's own note, and no cause to refuse.
_DRAFTED_FIELDS = ("inputs", "outputs", "scratch", "params", "launch", "shapes", "dims")
_MARK = re.compile(rf"(?<![\w./-]){TODO}(?![\w./-])")
_UNSET_VARIABLE = re.compile(rf"    (\w+) = {TODO}  # ")


def load_finished(file: Path) -> "Contract":
    document = read_document(file)
    lines = sorted({document.at(path).line: path for path in reversed([*_marked(document.data, ())])}.items())
    if lines:
        line, path = lines[0]
        key = next(step for step in reversed(path) if isinstance(step, str))
        others = f" (then line{'s' * (len(lines) > 2)} {', '.join(str(n) for n, _ in lines[1:])})" * (len(lines) > 1)
        raise Location(document.file, line).error(f"the draft is unfinished: replace the {TODO} in `{key}`{others}")
    from contract.spec.schema import check_schema  # a mistake in the YAML does not wait for pydantic

    check_schema(document)
    from contract.spec.functions import Function  # nor one in a key for NumPy
    from contract.spec.load import build_contract

    contract = build_contract(document)
    kernels = [kernel for each in contract.sets.values() for kernel in each.kernels.values()]
    for launcher in dict.fromkeys(kernel.launch.file for kernel in kernels if isinstance(kernel.launch, Function)):
        for line, text in enumerate(launcher.read_bytes().splitlines(), 1):
            if unset := _UNSET_VARIABLE.match(text.decode(errors="replace")):
                raise Location(launcher, line).error(f"the draft is unfinished: replace the {TODO} in `{unset[1]}`")
    for reference in dict.fromkeys(kernel.reference.file for kernel in kernels if kernel.reference):
        for line, text in enumerate(reference.read_bytes().splitlines(), 1):
            if text.strip() == UNWRITTEN_FORMULA.encode():
                raise Location(reference, line).error(f"the draft is unfinished: replace this {TODO} with the formula")
    return contract


def _marked(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _marked(item, (*path, key))
    elif len(path) > 4 and path[0] == "sets" and path[4] in _DRAFTED_FIELDS and _MARK.search(str(value)):
        yield path
