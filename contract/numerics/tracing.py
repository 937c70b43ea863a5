"""Turns an elementwise NumPy function into lines of CUDA, by calling it on symbols."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .arrays import Array

C_TYPES = {
    "bool": "bool",
    "float64": "double",
    "int8": "signed char",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
}

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>",
}  # fmt: skip

# Any other ufunc has the same name in CUDA.
_SPELLINGS = {name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()} | {
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "logical_not": "!{0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "sign": "{0} > 0 ? 1.0 : {0} < 0 ? -1.0 : {0}",
    "arctan": "atan({0})",
}


class Table:
    """The float64 value of each code. In a rule, `table[codes]` looks them up."""

    def __init__(self, values: Array) -> None:
        self.values = np.ascontiguousarray(values, np.float64)
        self._on_device: Array = None

    def __getitem__(self, codes: Array) -> Array:
        return self.values.take(codes)

    def on(self, xp: Any) -> Array:
        if self._on_device is None:
            self._on_device = xp.asarray(self.values)
        return self._on_device


class Symbol(NDArrayOperatorsMixin):
    """One variable of the kernel being written."""

    def __init__(self, lines: list[str], dtype: Any, expression: str) -> None:
        self.lines, self.dtype, self.name = lines, np.dtype(dtype), f"v{len(lines)}"
        lines.append(f"const {C_TYPES[self.dtype.name]} {self.name} = {expression};")

    def __bool__(self) -> bool:
        raise TypeError("a fused rule cannot branch on its arguments")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> "Symbol":
        if method != "__call__" or kwargs:
            return NotImplemented
        name = "logical_not" if ufunc is np.invert and self.dtype == bool else ufunc.__name__
        call = f"{name}({', '.join(f'{{{i}}}' for i in range(len(args)))})"
        return self.apply(ufunc, _SPELLINGS.get(name, call), args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Symbol":
        return self.apply(np.where, "{0} ? {1} : {2}", args) if function is np.where else NotImplemented

    def apply(self, function: Callable[..., Array], spelling: str, args: Sequence[Any]) -> "Symbol":
        samples = [np.ones(1, arg.dtype) if isinstance(arg, Symbol) else arg for arg in args]
        with np.errstate(all="ignore"):
            dtype = function(*samples).dtype
        return Symbol(self.lines, dtype, spelling.format(*map(_spell, args)))


class _TableSymbol:
    def __init__(self, slot: int) -> None:
        self.slot = slot

    def __getitem__(self, codes: Symbol) -> Symbol:
        return Symbol(codes.lines, np.float64, f"((const double*)call.operands[{self.slot}].data)[{codes.name}]")


def _spell(arg: Any) -> str:
    if isinstance(arg, Symbol):
        return arg.name
    if isinstance(arg, float):
        return f"__longlong_as_double({np.float64(arg).view(np.uint64):#x}ull)"
    return f"({int(arg)})"


def primitive(spelling: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Lets rules call a host function that is not a ufunc, by giving its CUDA spelling."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        @functools.wraps(function)
        def call(arg: Any) -> Any:
            return arg.apply(function, spelling, [arg]) if isinstance(arg, Symbol) else function(arg)

        return call

    return decorate


def trace(rule: Callable[..., Any], kinds: Sequence[Any]) -> tuple[list[str], list[Symbol], bool]:
    """The statements of a rule whose arguments have these dtypes, its results, and whether they are a tuple."""
    lines: list[str] = []
    args = [
        _TableSymbol(slot)
        if kind is Table
        else Symbol(lines, kind, f"load<{C_TYPES[kind.name]}>(call.operands[{slot}], offset[{slot}])")
        for slot, kind in enumerate(kinds)
    ]
    results = rule(*args)
    is_tuple = isinstance(results, tuple)
    return lines, list(results) if is_tuple else [results], is_tuple
