"""Copies what a launcher returns into the outputs."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from contract.launchers.libraries.arrays import Library


class WrongResult(Exception):
    """What the launcher returned is not what the contract declares. The message follows the word "returns"."""


def store_results(library: Library, returned: Any, outputs: dict[str, Any]) -> None:
    """Nothing is converted or broadcast: that would hide the rounding, or the shape, that the kernel really has."""
    (name, first), *others = outputs.items()
    is_parts_alone = not others and isinstance(first, SimpleNamespace) and not _names(returned, name)
    pairs = list(_paired({name: returned} if is_parts_alone else returned, outputs, ""))
    for name, output, result in pairs:
        if not library.is_array(result):
            raise WrongResult(f"`{name}` as {type(result).__name__}, which is not a {library.module.__name__} array")
        if (result.dtype, result.shape) != (output.dtype, output.shape):
            raise WrongResult(f"`{name}` as {_described(result)}, and the contract declares {_described(output)}")
    targets = [output for _, output, _ in pairs]
    for output, result in [(output, library.apart_from(result, targets)) for _, output, result in pairs]:
        library.assign(output, result)


def _names(returned: Any, name: str) -> bool:
    return isinstance(returned, Mapping) and name in returned


def _paired(returned: Any, outputs: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any, Any]]:
    """Each buffer's name, its array, and its result, unless the launcher has filled it."""
    names = ", ".join(prefix + name for name in outputs)
    if isinstance(returned, Mapping):
        if strays := [key for key in returned if key not in outputs]:
            raise WrongResult(f"`{prefix}{strays[0]}`, and the outputs are {names}")
        results = [returned.get(name) for name in outputs]
    else:
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(outputs):
        raise WrongResult(f"{len(results)} value{'s' * (len(results) != 1)}, and the outputs are {names}")
    for (name, output), result in zip(outputs.items(), results, strict=True):
        if result is None or result is output:
            continue
        if isinstance(output, SimpleNamespace):
            parts = {part: array for part, array in vars(output).items() if part != "shape"}
            yield from _paired(result, parts, f"{name}.")
        else:
            yield prefix + name, output, result


def _described(array: Any) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"
