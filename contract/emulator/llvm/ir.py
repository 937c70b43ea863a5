"""Writes LLVM IR as text, which is several times faster than building llvmlite's objects.

A `Value` has Python's operators, which add to the `Builder` that made it. One expression serves scalars and vectors.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from zlib import crc32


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
        if not isinstance(other, Value):
            return self.code.constant(self.type, other)
        return other.splat(self.type.lanes) if other.type.lanes == 1 < self.type.lanes else other

    def _pick(self, unsigned: str, signed: str, floating: str) -> str:
        return floating if self.type.kind == "f" else signed if self.type.kind == "s" else unsigned

    def _binary(self, operation: str, other: "Value | float") -> "Value":
        left = other.like(self) if isinstance(other, Value) else self
        return self.code.emit(left.type, f"{operation} {left}, {left.like(other).name}")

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
        left = other.like(self) if isinstance(other, Value) else self
        return self.code.emit(BOOL.times(left.type.lanes), f"{operation} {predicate} {left}, {left.like(other).name}")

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

    def reduce(self, operation: str) -> "Value":
        """Of all lanes, by one of LLVM's reductions."""
        return self.code.call(f"llvm.vector.reduce.{operation}.{self.type.suffix}", self.type.times(1), self)

    def select(self, if_true: "Value | float", if_false: "Value | float") -> "Value":
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value), "one side must give the type"
        model = self.like(model)
        return self.code.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        return self.code.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def count_zeros(self, end: str) -> "Value":
        """The "leading" or "trailing" ones. Zero has as many as it has bits."""
        return self.code.call(f"llvm.ct{end[0]}z.{self.type.suffix}", self.type, self, self.code.constant(BOOL, 0))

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

    def deinterleave(self, count: int) -> list["Value"]:
        """Each of the parts that follow one another in every group of `count` lanes."""
        if count in (1, self.type.lanes):
            return [self.lane(index) for index in range(count)] if count > 1 else [self]
        return [self.shuffle(range(index, self.type.lanes, count)) for index in range(count)]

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


def interleave(parts: Sequence[Value]) -> Value:
    """The reverse of `deinterleave`, for a power of two of vectors."""
    if len(parts) == 1:
        return parts[0]
    even, odd = interleave(parts[::2]), interleave(parts[1::2])
    lanes = even.type.lanes
    return even.shuffle([index // 2 + index % 2 * lanes for index in range(2 * lanes)], odd)


def unpack(packed: Value, part: Type) -> list[Value]:
    whole, bits = packed.unsigned, Type("u", part.bits)
    return [(whole >> at if at else whole).to(bits).view(part) for at in range(0, whole.type.bits, part.bits)]


@dataclass(frozen=True)
class Routine:
    """A function that is compiled on its own, once, and called from any kernel."""

    name: str
    define: Callable[["Unit"], None] = field(compare=False)


class Unit:
    """One LLVM module."""

    def __init__(self) -> None:
        self.functions: dict[str, Builder] = {}
        self.declarations: dict[str, str] = {}
        self.imports: dict[str, Routine] = {}

    def function(self, name: str, result: Type | None, parameters: Sequence[Type], *, exported: bool) -> "Builder":
        self.functions[name] = Builder(self, name, result, parameters, exported)
        return self.functions[name]

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        unlikely = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        return "\n".join([*declared, *map(str, self.functions.values()), unlikely])


class Builder:
    """One function. Code goes to the end of the current block."""

    def __init__(self, unit: Unit, name: str, result: Type | None, parameters: Sequence[Type], exported: bool) -> None:
        self.unit, self.name, self.result, self.exported = unit, name, result, exported
        self.parameters = [Value(self, type, f"%a{index}") for index, type in enumerate(parameters)]
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.is_open = True
        self.is_inlined = False
        self.start_over: Callable[[], None] | None = None
        """If set, `unless` calls it in the rare case, so that the usual one need keep nothing for that."""
        self._names = 0

    def __str__(self) -> str:
        linkage = "" if self.exported else "internal "
        result = self.result.text if self.result else "void"
        attributes = "nounwind" + " alwaysinline" * self.is_inlined
        if self.exported:
            # Each is loaded into a page of its own. If all started there, they would fight over the same cache sets.
            attributes += f" prefix [{crc32(''.join(self.lines).encode()) % 60 * 64} x i8] zeroinitializer"
        header = f'define {linkage}{result} @"{self.name}"({", ".join(map(str, self.parameters))}) {attributes} {{'
        return "\n".join([header, "entry:", *self.prologue, *self.lines, "}"])

    def constant(self, type: Type, number: float) -> Value:
        return Value(self, type, type.literal(number))

    def counting(self, type: Type, lanes: int) -> Value:
        """0, 1, 2 and so on."""
        return Value(self, type.times(lanes), f"<{', '.join(f'{type.text} {lane}' for lane in range(lanes))}>")

    def emit(self, type: Type, text: str) -> Value:
        self._names += 1
        name = f"%v{self._names}"
        self.lines.append(f"{name} = {text}")
        return Value(self, type, name)

    # Memory

    def variable(self, type: Type, count: int = 1) -> Value:
        self._names += 1
        self.prologue.append(f"%v{self._names} = alloca [{count} x {type.text}], align 32")
        return Value(self, PTR, f"%v{self._names}")

    def offset(self, base: Value, offset: Value | int) -> Value:
        pointer = base.to(PTR)
        if isinstance(offset, int):
            return self.emit(PTR, f"getelementptr i8, {pointer}, i64 {offset}") if offset else pointer
        return self.emit(PTR, f"getelementptr i8, {pointer}, {offset}")

    def load(self, type: Type, base: Value, offset: Value | int = 0, *, volatile: bool = False) -> Value:
        return self.emit(type, f"load {'volatile ' * volatile}{type.text}, {self.offset(base, offset)}, align 1")

    def gather(self, type: Type, base: Value, offsets: Value) -> Value:
        """A load for each lane of the offsets."""
        if offsets.type.lanes == 1:
            return self.load(type, base, offsets)
        vector = type.times(offsets.type.lanes)
        result = Value(self, vector, "poison")
        for lane in range(vector.lanes):
            element = self.load(type, base, offsets.lane(lane).to(S64))
            result = self.emit(vector, f"insertelement {result}, {element}, i32 {lane}")
        return result

    def store(self, value: Value, base: Value, offset: Value | int = 0, *, volatile: bool = False) -> None:
        self.lines.append(f"store {'volatile ' * volatile}{value}, {self.offset(base, offset)}, align 1")

    # Calls

    def call(self, callee: str | Routine | Value, result: Type | None, *arguments: Value) -> Value:
        """Calls a name, a routine or an address. A function without a result gives 0."""
        returns = result.text if result else "void"
        if isinstance(callee, Routine):
            self.unit.imports[callee.name] = callee
            callee = callee.name
        if isinstance(callee, str):
            target = f'@"{callee}"'
            if callee not in self.unit.declarations:
                parameters = ", ".join(argument.type.text for argument in arguments)
                self.unit.declarations[callee] = f"declare {returns} {target}({parameters}) nounwind"
        else:
            target = callee.to(PTR).name
        text = f"call {returns} {target}({', '.join(map(str, arguments))})"
        if result:
            return self.emit(result, text)
        self.lines.append(text)
        return self.constant(S64, 0)

    def tail_call(self, callee: Value, *arguments: Value) -> None:
        """Jumps to a function with this one's signature."""
        assert self.result
        self.ret(
            self.emit(self.result, f"musttail call {self.result.text} {callee.name}({', '.join(map(str, arguments))})")
        )

    def address_of(self, routine: Routine) -> Value:
        """For a routine that is only called through this address."""
        self.unit.imports[routine.name] = routine
        self.unit.declarations[routine.name] = f'declare i64 @"{routine.name}"() nounwind'
        return Value(self, PTR, f'@"{routine.name}"').to(U64)

    # Control flow

    def label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    def begin(self, label: str) -> None:
        """Starts a block, falling into it from the current one."""
        self.jump(label)
        self.lines.append(f"{label}:")
        self.block, self.is_open = label, True

    def terminate(self, text: str) -> None:
        if self.is_open:
            self.lines.append(text)
            self.is_open = False

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str, *, unlikely: bool = False) -> None:
        self.terminate(f"br {condition}, label %{if_true}, label %{if_false}{', !prof !0' * unlikely}")

    def switch(self, index: Value, labels: Sequence[str], default: str) -> None:
        cases = " ".join(f"{index.like(number)}, label %{label}" for number, label in enumerate(labels))
        self.terminate(f"switch {index}, label %{default} [{cases}]")

    def ret(self, value: Value | None = None) -> None:
        self.terminate("ret void" if value is None else f"ret {value}")

    def merge(self, *incoming: tuple[Value, str]) -> Value:
        type = incoming[0][0].type
        return self.emit(
            type, f"phi {type.text} " + ", ".join(f"[{value.name}, %{block}]" for value, block in incoming)
        )

    @contextmanager
    def when(self, condition: Value, *, unlikely: bool = False) -> Iterator[None]:
        taken, after = self.label(), self.label()
        self.branch(condition, taken, after, unlikely=unlikely)
        self.begin(taken)
        yield
        self.begin(after)

    def unless(self, exception: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """The usual value, except in a rare case, whose code is kept out of the way. That must suit every lane."""
        if self.start_over:
            with self.when(exception.any(), unlikely=True):
                self.start_over()
            return usual
        before = self.block
        with self.when(exception.any(), unlikely=True):
            rare = otherwise(), self.block
        return self.merge((usual, before), rare)

    @contextmanager
    def repeat(self, count: Value | int) -> Iterator[Value]:
        """Runs the body for 0, 1, ... count - 1, and at least once."""
        counter, body, after = self.variable(S64), self.label(), self.label()
        self.store(self.constant(S64, 0), counter)
        self.begin(body)
        index = self.load(S64, counter)
        yield index
        self.store(index + 1, counter)
        self.branch(index + 1 < count, body, after)
        self.begin(after)
