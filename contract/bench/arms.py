"""What a command line asks to have compared, and at which shapes."""

import re
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from contract.bench.changes import Change, changed
from contract.cases.edges import is_valid
from contract.errors import NoVerdict, unknown
from contract.launchers.kinds import kind_of
from contract.runner.selection import Selection
from contract.spec.model import Contract, Dims, Kernel


@dataclass(frozen=True)
class Request:
    sets: Sequence[str] = ()
    kernels: Sequence[str] = ()
    against: Sequence[str] = ()
    variants: Sequence[Change] = ()
    switches: Sequence[Change] = ()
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


def _switched(kernel: Kernel, switches: Sequence[Change]) -> tuple[list[tuple[str, Kernel]], list[Contrast]]:
    """Each switch alone, all together, and all but each."""
    _require_distinct("switches", [switch.name for switch in switches])
    arms: dict[str, Kernel] = {}

    def arm(on: Sequence[Change]) -> str:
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
