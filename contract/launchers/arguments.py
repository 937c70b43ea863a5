"""Packs arguments into the bytes of the types that an entry or a host function declares."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from contract.compile.entries import Entry, Parameter
from contract.launchers.views import Parts, View
from contract.numerics.arrays import dtype_named

AddressOf = Callable[[View], int]

_FLOAT_TYPES = {
    ("float", 4): "float32", ("float", 8): "float64", ("bits", 4): "float32", ("bits", 8): "float64",
    ("float", 2): "float16", ("half", 2): "float16", ("bfloat16", 2): "bfloat16",
}  # fmt: skip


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
    if isinstance(value, Parts):
        raise WrongArguments(f"and `{value.name}` is several buffers; pass {_each_part(value)}")
    if value is None or isinstance(value, View):
        if parameter not in (Parameter("pointer", 8), Parameter("bits", 8)):
            raise WrongArguments(f"and the launch gives {'None' if value is None else f'the tensor `{value.buffer}`'}")
        return _pointer(value, address_of)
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
    if isinstance(value, tuple | list):
        raw, alignment = b"", 1
        for member in value:
            data, member_alignment = _struct(member, address_of)
            raw += bytes(-len(raw) % member_alignment) + data
            alignment = max(alignment, member_alignment)
        return raw + bytes(-len(raw) % alignment), alignment
    if value is None or isinstance(value, View):
        return _pointer(value, address_of), 8
    if isinstance(value, np.generic | np.ndarray):
        return value.tobytes(), value.dtype.alignment
    if isinstance(value, bytes | bool):
        return (value if isinstance(value, bytes) else bytes([value])), 1
    if isinstance(value, int | float):
        return (_float(value, "float32") if isinstance(value, float) else _integer(value, Parameter("bits", 4))), 4
    raise WrongArguments(
        f"and it cannot hold {_each_part(value) + ' as one field' if isinstance(value, Parts) else value!r}"
    )
