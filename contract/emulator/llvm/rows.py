"""What native functions can do to a row of 32 numbers at once. A mask has a bit for each.

Each body says in Python what the emitted code does.
"""

import ctypes
from typing import Any

from .ir import BOOL, S64, U32, U64, Type, Value
from .native import primitive

COUNT = 32


def _row(start: Value, type: Type) -> Value:
    return start.code.load(type.times(COUNT), start)


def _mask(conditions: Value) -> Value:
    return conditions.view(U32).to(S64)


def _words(start: int) -> Any:
    return (ctypes.c_uint32 * COUNT).from_address(start)


def _longs(start: int) -> Any:
    return (ctypes.c_int64 * COUNT).from_address(start)


@primitive(lambda start, word: _mask(_row(start, U32).eq(word.to(U32))))
def equal_words(start: int, word: int) -> int:
    return sum((each == word) << index for index, each in enumerate(_words(start)))


@primitive(lambda start, number: _mask(_row(start, S64).eq(number)))
def equal_longs(start: int, number: int) -> int:
    return sum((each == number) << index for index, each in enumerate(_longs(start)))


@primitive(lambda start: _mask(_row(start, U32).eq(_row(start, U32).shuffle([0, *range(COUNT - 1)]))) & -2)
def repeated_words(start: int) -> int:
    """Those that equal the one before."""
    words = _words(start)
    return sum((words[index] == words[index - 1]) << index for index in range(1, COUNT))


@primitive(lambda start, mask: mask.to(U32).view(BOOL).select(_row(start, U32), -1).reduce("umin").to(S64))
def least_word(start: int, mask: int) -> int:
    return int(min(each for index, each in enumerate(_words(start)) if mask >> index & 1))


@primitive(lambda start, mask: mask.to(U32).view(BOOL).select(_row(start, S64), 0).reduce("smax"))
def farthest_long(start: int, mask: int) -> int:
    return int(max(each if mask >> index & 1 else 0 for index, each in enumerate(_longs(start))))


@primitive(lambda start, mask: mask.to(U32).view(BOOL).select(_row(start, S64), S64.highest).reduce("smin"))
def least_long(start: int, mask: int) -> int:
    return int(min(each for index, each in enumerate(_longs(start)) if mask >> index & 1))


def _stepping_longs(start: Value, first: Value, step: Value) -> Value:
    offsets = (start.code.counting(U32, COUNT) * step.to(U32)).to(S64)
    return _mask(_row(start, S64).eq(offsets + first))


@primitive(_stepping_longs)
def stepping_longs(start: int, first: int, step: int) -> int:
    """Those that are `first` plus a small `step` for each place."""
    return sum((each == first + index * step) << index for index, each in enumerate(_longs(start)))


def _pick_words(start: Value, choices: Value) -> Value:
    start.code.store(start.code.gather(U32, start, (_row(choices, U32) & COUNT - 1) * 4), choices)
    return start


@primitive(_pick_words)
def pick_words(start: int, choices: int) -> None:
    """Replaces each choice by the word that it names."""
    _words(choices)[:] = [_words(start)[each % COUNT] for each in _words(choices)]


def _within(numbers: Value, first: Value, extent: Value, size: Value) -> Value:
    first, extent, size = (each.to(numbers.type) for each in (first, extent, size))
    return _mask((numbers - first < extent & -size) & ((numbers | first) & size - 1).eq(0))


@primitive(lambda start, first, extent, size: _within(_row(start, U64), first, extent, size))
def longs_within(start: int, first: int, extent: int, size: int) -> int:
    """The addresses at which `size` bytes lie in the `extent` bytes from `first`, if both are aligned."""
    inside = range(0) if first % size else range(first, first + extent - size + 1, size)
    return sum((each in inside) << index for index, each in enumerate(_longs(start)))


def _words_within(start: Value, first: Value, extent: Value, size: Value, base: Value, to: Value) -> Value:
    start.code.store(_row(start, U32) + (base - first).to(U32), to)
    return _within(_row(start, U32), first, extent, size)


@primitive(_words_within)
def words_within(start: int, first: int, extent: int, size: int, base: int, to: int) -> int:
    """The same. It also writes each address as it would be if `first` were `base`."""
    inside = range(0) if first % size else range(first, first + extent - size + 1, size)
    _words(to)[:] = [each - first + base for each in _words(start)]
    return sum((each in inside) << index for index, each in enumerate(_words(start)))
