"""`NAME: CHANGE ...`, as `--variant` and `--switch` take it, and the kernel that it makes."""

import contextlib
import re
import shlex
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace

from contract.errors import NoVerdict, unknown
from contract.spec.functions import Function
from contract.spec.model import Kernel
from contract.spec.sources import with_headers

_NAMED = re.compile(r"\s*([\w.-]+)\s*:(.+)", re.S)
_SETTING = re.compile(r"-D\w+(=.*)?|\w+=.+", re.S)


@dataclass(frozen=True)
class Change:
    name: str
    settings: dict[str, str | None]
    """By param, scratch buffer or `-DMACRO`."""


def parse_change(option: str, text: str) -> Change:
    words = []
    if named := _NAMED.fullmatch(text):
        with contextlib.suppress(ValueError):
            words = shlex.split(named[2])
    if not named or not words or not all(map(_SETTING.fullmatch, words)):
        raise NoVerdict(
            f"{option}: cannot read '{text}'; write NAME:CHANGE, where a change is PARAM=VALUE, -DMACRO=VALUE "
            "or SCRATCH=None, with spaces between several"
        )
    pieces = (word.partition("=") for word in words)
    return Change(named[1], {key: value if equals else None for key, equals, value in pieces})


def changed(kernel: Kernel, changes: Iterable[Change]) -> Kernel:
    setters: dict[str, str] = {}
    for change in changes:
        for key, value in change.settings.items():
            if setters.setdefault(key, change.name) != change.name:
                raise NoVerdict(f"'{setters[key]}' and '{change.name}' both set {key}; make them variants")
            try:
                kernel = _with_setting(kernel, key, value)
            except ValueError as error:
                raise NoVerdict(f"'{change.name}' does not apply to {kernel.label}: {error}") from None
    return replace(kernel, identity=uuid.uuid4())


def _with_setting(kernel: Kernel, key: str, value: str | None) -> Kernel:
    if key.startswith("-D"):
        return _with_define(kernel, key, value)
    if key in kernel.params:
        return replace(kernel, params=kernel.params | {key: (_like(kernel.defaults[key], key, str(value)),)})
    if key not in kernel.scratch:
        raise ValueError(unknown("param or scratch buffer", key, [*kernel.params, *kernel.scratch]))
    if value != "None" or not isinstance(kernel.launch, Function):
        raise ValueError(f"a scratch buffer can only be withheld from a Python launcher, as {key}=None")
    return replace(kernel, scratch={name: tensor for name, tensor in kernel.scratch.items() if name != key})


def _with_define(kernel: Kernel, flag: str, value: str | None) -> Kernel:
    source, macro = kernel.source, flag.removeprefix("-D")
    if source is None or source.is_ptx:
        raise ValueError(f"it has no .cu source to define {macro} in")
    others = [each for each in source.flags if each.partition("=")[0] != flag]
    is_named = len(others) < len(source.flags) or any(re.search(rf"\b{macro}\b", t) for t in source.files.values())
    if not is_named:
        raise ValueError(f"its source never mentions {macro}")
    flags = (*others, flag if value is None else f"{flag}={value}")
    return replace(kernel, source=with_headers(replace(source, flags=flags)))


def _like(default: object, name: str, text: str) -> bool | int | float | str:
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        if text.lower() not in ("true", "false"):
            raise ValueError(f"`{name}` is true or false, not '{text}'")
        return text.lower() == "true"
    for number in (float,) if isinstance(default, float) else (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    raise ValueError(f"`{name}` is a number, not '{text}'")
