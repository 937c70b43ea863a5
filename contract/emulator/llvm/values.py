"""Typed LLVM values with Python's operators. The same expression serves scalars and vectors."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .builder import Builder


@dataclass(frozen=True)
class Type:
    kind: str  # "u", "s", "f", or "p" for a pointer
    bits: int
    lanes: int = 1

    @cached_property
    def element(self) -> str:
        if self.kind == "f":
            return {32: "float", 64: "double"}[self.bits]
        return "ptr" if self.kind == "p" else f"i{self.bits}"

    @cached_property
    def text(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """As it appears in the name of an intrinsic."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.kind == 'f' else 'i'}{self.bits}"

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.kind == "s" else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    def times(self, lanes: int) -> "Type":
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)

    def literal(self, number: float) -> str:
        if self.kind == "f":
            if self.bits == 32:
                (number,) = struct.unpack("f", struct.pack("f", number))
            scalar = "0x" + struct.pack(">d", number).hex()
        else:
            scalar = str(int(number) & ((1 << self.bits) - 1))
        return scalar if self.lanes == 1 else f"splat ({self.element} {scalar})"


BOOL, PTR = Type("u", 1), Type("p", 64)
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
S8, S16, S32, S64 = (Type("s", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("f", 32), Type("f", 64)


class Value:
    """An operation takes its signedness from the left operand. Shift counts and divisors are the caller's to bound."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: "Builder", type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("an LLVM value is not known until it runs")

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def _pick(self, unsigned: str, signed: str, floating: str) -> str:
        return floating if self.type.kind == "f" else signed if self.type.kind == "s" else unsigned

    def _binary(self, operation: str, other: "Value | float") -> "Value":
        return self.code.emit(self.type, f"{operation} {self}, {self.like(other).name}")

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary(self._pick("add", "add", "fadd"), other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary(self._pick("sub", "sub", "fsub"), other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary(self._pick("mul", "mul", "fmul"), other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary(self._pick("udiv", "sdiv", "fdiv"), other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._binary(self._pick("urem", "srem", "frem"), other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._binary("and", other)

    def __or__(self, other: "Value | int") -> "Value":
        return self._binary("or", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self._binary("xor", other)

    def __lshift__(self, other: "Value | int") -> "Value":
        return self._binary("shl", other)

    def __rshift__(self, other: "Value | int") -> "Value":
        return self._binary("ashr" if self.type.kind == "s" else "lshr", other)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return self.code.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.type.kind == "f" else self.max(-self)

    def compare(self, predicate: str, other: "Value | float") -> "Value":
        operation = "fcmp" if self.type.kind == "f" else "icmp"
        return self.code.emit(BOOL.times(self.type.lanes), f"{operation} {predicate} {self}, {self.like(other).name}")

    def __lt__(self, other: "Value | float") -> "Value":
        return self.compare(self._pick("ult", "slt", "olt"), other)

    def __le__(self, other: "Value | float") -> "Value":
        return self.compare(self._pick("ule", "sle", "ole"), other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.compare(self._pick("ugt", "sgt", "ogt"), other)

    def __ge__(self, other: "Value | float") -> "Value":
        return self.compare(self._pick("uge", "sge", "oge"), other)

    def eq(self, other: "Value | float") -> "Value":
        return self.compare(self._pick("eq", "eq", "oeq"), other)

    def ne(self, other: "Value | float") -> "Value":
        return self.compare(self._pick("ne", "ne", "une"), other)

    def is_nan(self) -> "Value":
        return self.compare("uno", 0.0)

    def any(self) -> "Value":
        return self.view(Type("u", self.type.lanes)).ne(0)

    def select(self, if_true: "Value | float", if_false: "Value | float") -> "Value":
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value), "one side must give the type"
        return self.code.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        return self.code.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def min(self, other: "Value | int") -> "Value":
        return self.intrinsic(f"{self.type.kind}min", other)

    def max(self, other: "Value | int") -> "Value":
        return self.intrinsic(f"{self.type.kind}max", other)

    def view(self, element: Type) -> "Value":
        """The same bits as another type, in as many lanes as they fill."""
        target = element.times(self.type.bits * self.type.lanes // element.bits)
        if target.text == self.type.text:
            return Value(self.code, target, self.name)
        return self.code.emit(target, f"bitcast {self} to {target.text}")

    @property
    def unsigned(self) -> "Value":
        return self.view(Type("u", self.type.bits))

    @property
    def signed(self) -> "Value":
        return self.view(Type("s", self.type.bits))

    def to(self, element: Type) -> "Value":
        """Converts each lane, as C does. A float must fit the integer type."""
        source, target = self.type, element.times(self.type.lanes)
        if source.text == target.text:
            return Value(self.code, target, self.name)
        if "p" in (source.kind, target.kind):
            operation = "inttoptr" if target.kind == "p" else "ptrtoint"
        elif source.kind == target.kind == "f":
            operation = "fpext" if target.bits > source.bits else "fptrunc"
        elif "f" in (source.kind, target.kind):
            operation = f"fpto{target.kind}i" if source.kind == "f" else f"{source.kind}itofp"
        else:
            operation = "trunc" if target.bits < source.bits else "sext" if source.kind == "s" else "zext"
        return self.code.emit(target, f"{operation} {self} to {target.text}")

    def lane(self, index: int) -> "Value":
        if self.type.lanes == 1:
            return self
        return self.code.emit(self.type.times(1), f"extractelement {self}, i32 {index}")

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """Picks lanes of this vector followed by `other`."""
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        second = self if other is None else other
        return self.code.emit(self.type.times(len(lanes)), f"shufflevector {self}, {second}, {order}")

    def splat(self, lanes: int) -> "Value":
        vector = self.type.times(lanes)
        return self.code.emit(vector, f"insertelement {vector.text} poison, {self}, i32 0").shuffle([0] * lanes)


def pack(parts: Sequence[Value]) -> Value:
    """One integer out of several, the first in the lowest bits."""
    width = parts[0].type.bits
    whole = Type("u", width * len(parts))
    packed = parts[0].unsigned.to(whole)
    for index, part in enumerate(parts[1:], 1):
        packed |= part.unsigned.to(whole) << (index * width)
    return packed


def unpack(packed: Value, part: Type) -> list[Value]:
    whole, bits = packed.unsigned, Type("u", part.bits)
    return [(whole >> at if at else whole).to(bits).view(part) for at in range(0, whole.type.bits, part.bits)]
