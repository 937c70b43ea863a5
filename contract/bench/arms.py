"""What a command line asks to have compared, and at which shapes: other kernels, variants and switches."""

import contextlib
import re
import shlex
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from contract.cases.edges import is_valid
from contract.errors import NoVerdict, unknown
from contract.launchers.kinds import kind_of
from contract.runner.selection import Selection
from contract.spec.functions import Function
from contract.spec.model import Contract, Dims, Kernel
from contract.spec.sources import with_headers

_NAMED = re.compile(r"\s*([\w.-]+)\s*:(.+)", re.S)
_SETTING = re.compile(r"-D\w+(=.*)?|\w+=.+", re.S)


@dataclass(frozen=True)
class KernelChange:
    name: str
    settings: dict[str, str | None]
    """By param, scratch buffer or `-DMACRO`."""


def parse_change(option: str, text: str) -> KernelChange:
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
    return KernelChange(named[1], {key: value if equals else None for key, equals, value in pieces})


def changed(kernel: Kernel, changes: Iterable[KernelChange]) -> Kernel:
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


@dataclass(frozen=True)
class Request:
    sets: Sequence[str] = ()
    kernels: Sequence[str] = ()
    against: Sequence[str] = ()
    variants: Sequence[KernelChange] = ()
    switches: Sequence[KernelChange] = ()
    shapes: Sequence[Dims] = ()


@dataclass(frozen=True)
class Contrast:
    """A question that two arms answer."""

    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Comparison:
    title: str
    arms: dict[str, Kernel]
    """The baseline first. Each is served at those of `shapes` that it allows, so its checks cover them."""
    shapes: list[Dims]
    contrasts: list[Contrast]


def parse_shape(text: str) -> Dims:
    sizes = [re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,18})\s*", piece) for piece in text.split(",")]
    if not all(sizes):
        raise NoVerdict(f"--shape: cannot read '{text}'; write DIM=SIZE, with commas between several")
    return {size[1]: int(size[2]) for size in sizes if size}


def describe_shape(dims: Dims) -> str:
    return ", ".join(f"{name}={size}" for name, size in dims.items())


def dims_for(kernel: Kernel, shape: Dims) -> Dims | None:
    """The shape in this kernel's own dims, if it allows it."""
    dims = {name: shape.get(name, size) for name, size in (kernel.served or kernel.shapes)[0].items()}
    return dims if is_valid(kernel, dims, kernel.defaults) else None


def plan_comparisons(contract: Contract, request: Request) -> list[Comparison]:
    in_sets = Selection(tuple(request.sets)).subjects(contract)[0]
    kernels = list(dict.fromkeys(_find("--kernel", name, in_sets) for name in request.kernels)) or in_sets
    if request.against or request.variants or request.switches:
        if not request.kernels and len(kernels) > 1:
            raise NoVerdict("--against, --variant and --switch need a baseline; name it with --kernel")
        return [_with_others(contract, kernel, request) for kernel in kernels]
    partners = {kernel.same_as for kernel in kernels}
    return [_with_partner(kernel, request) for kernel in kernels if kernel.same_as or kernel not in partners]


def _find(option: str, name: str, kernels: Sequence[Kernel], near: str = "") -> Kernel:
    found = [kernel for kernel in kernels if name in (kernel.name, kernel.label)]
    found = [kernel for kernel in found if kernel.set == near] or found
    if not found:
        raise NoVerdict(f"{option}: {unknown('kernel', name, (k.label if '/' in name else k.name for k in kernels))}")
    if len(found) > 1:
        raise NoVerdict(f"{option}: '{name}' is in several sets; write {' or '.join(k.label for k in found)}")
    return found[0]


def _with_partner(kernel: Kernel, request: Request) -> Comparison:
    partner = kernel.same_as
    arms = [(each.name, each) for each in (partner, kernel) if each]
    return _comparison(kernel, arms, [_against(partner.name, kernel.name)] if partner else [], request)


def _with_others(contract: Contract, kernel: Kernel, request: Request) -> Comparison:
    everywhere = Selection().subjects(contract)[0]
    peers = [_find("--against", name, everywhere, kernel.set) for name in request.against]
    others = [(peer.name if peer.set == kernel.set else peer.label, peer) for peer in peers]
    others += [(variant.name, changed(kernel, [variant])) for variant in request.variants]
    switched, contrasts = _switched(kernel, request.switches)
    contrasts += [_against(kernel.name, name) for name, _ in others]
    return _comparison(kernel, [(kernel.name, kernel), *switched, *others], contrasts, request)


def _against(before: str, after: str) -> Contrast:
    return Contrast(f"{after} against {before}", before, after)


def _switched(kernel: Kernel, switches: Sequence[KernelChange]) -> tuple[list[tuple[str, Kernel]], list[Contrast]]:
    """Each switch alone, all together, and all but each."""
    _require_distinct("switches", [switch.name for switch in switches])
    arms: dict[str, Kernel] = {}

    def arm(on: Sequence[KernelChange]) -> str:
        name = " ".join(f"+{switch.name}" for switch in on)
        arms[name] = changed(kernel, on)
        return name

    contrasts = [Contrast(f"{switch.name} alone", kernel.name, arm([switch])) for switch in switches]
    if len(switches) > 1:
        but_each = {each.name: arm([other for other in switches if other is not each]) for each in switches}
        together = arm(switches)
        contrasts.append(Contrast("all together", kernel.name, together))
        contrasts += [Contrast(f"{name} given the others", rest, together) for name, rest in but_each.items()]
    return list(arms.items()), contrasts


def _comparison(
    subject: Kernel, arms: list[tuple[str, Kernel]], contrasts: list[Contrast], request: Request
) -> Comparison:
    _require_distinct("arms", [name for name, _ in arms])
    shapes = [_completed(subject, shape) for shape in request.shapes] or list(subject.served or subject.shapes)
    served = {name: _served_at(kernel, shapes) for name, kernel in arms}
    for name, kernel in served.items():
        if not kind_of(kernel).uses_device:
            raise NoVerdict(f"{kernel.label} has `arrays: numpy`, so there is nothing on the GPU to time")
        if not kernel.served:
            raise NoVerdict(f"'{name}' allows none of the shapes of {subject.label}; give one with --shape")
    return Comparison(subject.label, served, shapes, contrasts)


def _require_distinct(kind: str, names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise NoVerdict(f"two {kind} are named '{repeated[0]}'")


def _completed(kernel: Kernel, sizes: Dims) -> Dims:
    for name in sorted(sizes.keys() - kernel.shapes[0].keys()):
        raise NoVerdict(f"--shape: in {kernel.label}: {unknown('dim', name, kernel.shapes[0])}")
    dims = dims_for(kernel, sizes)
    if dims is None:
        raise NoVerdict(f"--shape: the `dims` and `require` of {kernel.label} do not allow {describe_shape(sizes)}")
    return dims


def _served_at(kernel: Kernel, shapes: list[Dims]) -> Kernel:
    served = tuple(dims for shape in shapes if (dims := dims_for(kernel, shape)))
    partner = kernel.same_as and _served_at(kernel.same_as, shapes)
    return replace(kernel, served=served, same_as=partner, identity=uuid.uuid4())
