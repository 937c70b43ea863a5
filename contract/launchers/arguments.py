"""What a launch is given in place of a tensor, and how arguments are packed into the types that it declares."""

import functools
import math
import numbers
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from contract.cases.case import Placing
from contract.compile import nvrtc
from contract.compile.entries import Entry, Parameter
from contract.devices.memory import placements_of
from contract.devices.tensor_maps import TensorMap
from contract.memo import Memo
from contract.numerics.arrays import dtype_named
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor as Declaration
from contract.spec.tensors import buffer_name

_FLOAT_TYPES = {
    ("float", 4): "float32", ("float", 8): "float64", ("bits", 4): "float32", ("bits", 8): "float64",
    ("float", 2): "float16", ("half", 2): "float16", ("bfloat16", 2): "bfloat16",
}  # fmt: skip
_WORD = Parameter("bits", 4)


@dataclass(frozen=True)
class View:
    """A place in a buffer, with no access to the data."""

    buffer: str
    shape: tuple[int, ...]
    stride: int
    """Bytes from one index of the first axis to the next."""
    offset: int = 0

    @property
    def alignment(self) -> int:
        """The greatest power of two, up to 256, that divides its address."""
        return math.gcd(self.offset, 256)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | int) -> "View":
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise TypeError(f"a view of `{self.buffer}` takes no step")
            shape = max(stop - start, 0), *self.shape[1:]
            return View(self.buffer, shape, self.stride, self.offset + start * self.stride)
        at = range(len(self))[index]
        rest = self.shape[1:] or (1,)
        return View(self.buffer, rest, self.stride // max(rest[0], 1), self.offset + at * self.stride)


@dataclass(frozen=True)
class Parts:
    """A tensor stored in several buffers, which are its attributes."""

    name: str
    shape: tuple[int, ...]
    views: dict[str, View]
    shared: frozenset[str]
    """The parts that belong to the whole tensor, not to an index of its first axis."""

    def __getattr__(self, part: str) -> View:
        if part.startswith("_") or part not in self.views:
            raise AttributeError(f"`{self.name}` has the parts {', '.join(self.views)}, and no '{part}'")
        return self.views[part]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | int) -> "Parts":
        views = {part: view if part in self.shared else view[index] for part, view in self.views.items()}
        first = (len(range(len(self))[index]),) if isinstance(index, slice) else ()
        return replace(self, shape=(*first, *self.shape[1:]), views=views)


Tensor = Any
"""For annotating a launcher's tensors: each is a View, or Parts where its type has several buffers."""


class Views:
    """A kernel's tensors as a launch is given them. From one call to the next, most keep their shapes."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._tensors = kernel, kernel.tensors
        self._usual: Memo[View | Parts] = Memo(4096, lambda view: 1)

    def at(self, values: Mapping[str, Any], arrangement: Placing | None) -> dict[str, View | Parts]:
        if arrangement is not None:
            return {name: _view(self._kernel, each, values, arrangement) for name, each in self._tensors.items()}
        views = {}
        for name, tensor in self._tensors.items():
            key = name, tensor.shape(values)
            view = self._usual.get(key)
            views[name] = self._usual.put(key, _view(self._kernel, tensor, values, None)) if view is None else view
        return views


def _view(kernel: Kernel, tensor: Declaration, values: Mapping[str, Any], arrangement: Placing | None) -> View | Parts:
    shape = tensor.shape(values)
    layout, views = tensor.format.layout(shape), {}
    for name, place in placements_of(kernel, tensor, values, arrangement).items():
        part = layout[name]
        stride = math.prod(part.shape[1:-1]) * place.stride if len(part.shape) > 1 else part.dtype.itemsize
        views[name] = View(buffer_name(place.host, name), part.shape if name else shape, stride, place.lead)
    if "" in views:
        return views[""]
    return Parts(tensor.name, shape, views, frozenset(n for n, part in layout.items() if not part.follows_first_axis))


@dataclass(frozen=True)
class MappedView:
    """What `module.tensor_map` gives: a tensor map that still lacks its address."""

    view: View
    map: TensorMap


AddressOf = Callable[[View], int]
EncodeMap = Callable[[TensorMap], bytes]


def with_maps_encoded(value: Any, address_of: AddressOf, encode: EncodeMap) -> Any:
    """Arguments, or one of them, with a CUtensorMap in place of each MappedView."""
    if isinstance(value, (tuple, list)):
        return tuple(
            [each if type(each) in (int, View) else with_maps_encoded(each, address_of, encode) for each in value]
        )
    if isinstance(value, MappedView):
        return EncodedMap(encode(replace(value.map, address=address_of(value.view))))
    return value


class EncodedMap(bytes):
    """A CUtensorMap."""


class WrongArguments(Exception):
    """The launch and the entry disagree, whatever the shape."""


class DoesNotFit(WrongArguments):
    """A value is too large for its parameter at this shape."""


def pack_arguments(
    args: Sequence[Any], texts: Sequence[str], name: str, entry: Entry, address_of: AddressOf
) -> list[bytes]:
    """`texts` are the arguments as the contract writes them, if it does."""
    if len(args) != len(entry.parameters):
        raise wrong_count(name, [described(each) for each in entry.parameters], len(args))
    packed = []
    for index, (value, parameter) in enumerate(zip(args, entry.parameters, strict=True)):
        try:
            packed.append(pack(value, parameter, address_of))
        except WrongArguments as error:
            raise naming_argument(error, index, texts, name, described(parameter)) from None
    return packed


def wrong_count(name: str, declared: Sequence[str], given: int) -> WrongArguments:
    return WrongArguments(
        f"{name} takes {len(declared)} arguments ({', '.join(declared)}), and the launch gives {given}"
    )


def naming_argument(
    error: WrongArguments, index: int, texts: Sequence[str], name: str, declared: str
) -> WrongArguments:
    text = f" (`{texts[index]}`)" if texts else ""
    return type(error)(f"argument {index + 1}{text} of {name} is {declared}, {error}")


def described(parameter: Parameter) -> str:
    bits = parameter.size * 8
    return {
        "struct": f"a struct of {parameter.size} bytes",
        "signed": f"a {bits}-bit int",
        "unsigned": f"a {bits}-bit unsigned",
        "float": f"a {bits}-bit float",
        "bits": f"{bits} bits wide",
    }.get(parameter.kind, f"a {parameter.kind}")


def pack(value: Any, parameter: Parameter, address_of: AddressOf) -> bytes:
    # The usual arguments go first, since a run packs about a million.
    if type(value) is int and parameter.kind in ("signed", "unsigned", "bits"):
        return _integer(value, parameter)
    if type(value) is View and parameter.kind == "pointer":
        return address_of(value).to_bytes(8, "little")
    if isinstance(value, Parts):
        raise WrongArguments(f"and `{value.name}` is several buffers; pass {_each_part(value)}")
    if value is None or isinstance(value, View):
        if parameter.size != 8 or parameter.kind not in ("pointer", "bits"):
            raise WrongArguments(f"and the launch gives {'None' if value is None else f'the tensor `{value.buffer}`'}")
        return _pointer(value, address_of)
    if isinstance(value, EncodedMap) and parameter != Parameter("struct", len(value)):
        raise WrongArguments("and the launch gives a tensor map; declare it as `const __grid_constant__ CUtensorMap`")
    if parameter.kind == "struct":
        raw = (
            _struct(value, address_of)[0] if isinstance(value, tuple | list | bytes | np.generic | np.ndarray) else None
        )
        if raw is None:
            raise WrongArguments(f"and the launch gives {value!r}; write struct(...) with its fields")
        if len(raw) != parameter.size:
            raise WrongArguments(f"and the fields given take {len(raw)} bytes; state their types, as in i64(n)")
        return raw
    if isinstance(value, np.generic):
        value = value.item()
    if parameter.kind == "pointer" or not isinstance(value, numbers.Real):
        raise WrongArguments(f"and the launch gives {'a struct' if isinstance(value, tuple) else repr(value)}")
    is_float = parameter.kind != "bits" or isinstance(value, float)
    if is_float and (parameter.kind, parameter.size) in _FLOAT_TYPES:
        return _float(float(value), _FLOAT_TYPES[parameter.kind, parameter.size])
    return _integer(value, parameter)


def _each_part(tensor: Parts) -> str:
    return ", ".join(view.buffer for view in tensor.views.values())


def _pointer(view: View | None, address_of: AddressOf) -> bytes:
    return (0 if view is None else address_of(view)).to_bytes(8, "little")


def _float(value: float, dtype: str) -> bytes:
    return _converted(struct.pack("d", value), dtype)  # by its bytes, since 0.0 equals -0.0


@functools.lru_cache(maxsize=256)  # a launcher that loops over the batch passes the same ones again and again
def _converted(double: bytes, dtype: str) -> bytes:
    (value,) = struct.unpack("d", double)
    with np.errstate(over="ignore"):
        stored = np.array(value).astype(dtype_named(dtype))
    if math.isfinite(value) and not math.isfinite(float(stored)):
        raise DoesNotFit(f"and {value!r} does not fit in it")
    return stored.tobytes()


def _integer(value: Any, parameter: Parameter) -> bytes:
    if isinstance(value, float) and not value.is_integer():
        raise WrongArguments(f"and the launch gives {value!r}, which is not a whole number")
    count = 1 << (8 * parameter.size)
    low = -count // 2 if parameter.kind in ("signed", "bits") else 0
    high = {"signed": count // 2, "bool": 2}.get(parameter.kind, count)
    if not low <= value < high:
        raise DoesNotFit(f"and {int(value):,} does not fit in it")
    return (int(value) % count).to_bytes(parameter.size, "little")


def _struct(value: Any, address_of: AddressOf) -> tuple[bytes, int]:
    """The bytes and the alignment of a value in C's layout. A bare number is an int or a float."""
    if type(value) in (int, float):
        return (_float(value, "float32") if type(value) is float else _integer(value, _WORD)), 4
    if isinstance(value, (tuple, list)):
        raw, alignment = b"", 1
        for member in value:
            data, member_alignment = _struct(member, address_of)
            raw += bytes(-len(raw) % member_alignment) + data
            alignment = max(alignment, member_alignment)
        return raw + bytes(-len(raw) % alignment), alignment
    if value is None or isinstance(value, View):
        return _pointer(value, address_of), 8
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tobytes(), value.dtype.alignment
    if isinstance(value, EncodedMap):
        return value, 128 if nvrtc.version() >= (13, 0) else 64  # as each release's <cuda.h> declares it
    if isinstance(value, bytes | bool):
        return (value if isinstance(value, bytes) else bytes([value])), 1
    if isinstance(value, int | float):
        return _struct(float(value) if isinstance(value, float) else int(value), address_of)
    raise WrongArguments(
        f"and it cannot hold {_each_part(value) + ' as one field' if isinstance(value, Parts) else value!r}"
    )
