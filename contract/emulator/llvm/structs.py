"""Plain memory as native functions see it. Python code can use the same classes to read and write that memory."""

import ctypes
from array import array
from functools import cache
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")


class Pointer:
    address: int

    def __init__(self, address: int) -> None:
        object.__setattr__(self, "address", address)


class Struct(Pointer):
    """A struct. Each annotated field takes 8 bytes, and is an int or a pointer."""

    def __getattr__(self, name: str) -> Any:
        record: type = type(self)
        offset, kind = fields(record)[name]
        return kind(ctypes.c_int64.from_address(self.address + offset).value)


class Array(Pointer, Generic[T]):
    """Consecutive 64-bit integers or records. Only native functions index it."""

    def __getitem__(self, index: int) -> T:
        raise TypeError("arrays are indexed in native functions only")

    def __setitem__(self, index: int, value: T) -> None:
        raise TypeError("arrays are indexed in native functions only")


class Bytes(Array[int]):
    """Unsigned 8-bit elements."""


class Words(Array[int]):
    """Unsigned 32-bit elements."""


@cache
def fields(record: type) -> dict[str, tuple[int, Any]]:
    """The offset and the kind of each field."""
    hints = {name: kind for name, kind in get_type_hints(record).items() if name != "address"}
    return {name: (8 * index, kind) for index, (name, kind) in enumerate(hints.items())}


def size_of(record: type) -> int:
    return 8 * len(fields(record))


def element_of(kind: Any) -> tuple[Any, int]:
    """The kind and the size in bytes of an array's elements."""
    if get_origin(kind) is not Array:
        return int, {Bytes: 1, Words: 4}[kind]
    (element,) = get_args(kind)
    return element, 8 if element is int else size_of(element)


def pack_record(record: type, **values: int) -> "array[int]":
    """A record's memory, with zero in the fields that are not given."""
    layout = fields(record)
    memory = array("q", bytes(8 * len(layout)))
    for name, value in values.items():
        memory[layout[name][0] // 8] = value
    return memory
