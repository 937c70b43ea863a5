"""One instruction as its translator sees it. A modifier that the translator does not take is an error.

Each memory access gets a check in the runtime, unless the PTX shows that it is safe.
"""

from collections.abc import Collection, Sequence

from ..addresses import GLOBAL, LOCAL, PARAM, SHARED, SPACES, generic_base
from ..llvm.ir import BOOL, PTR, U32, U64, Type, Value
from ..ptx.parser import literal_bits
from ..ptx.syntax import (
    TYPE_BITS,
    Address,
    Group,
    Immediate,
    Name,
    Negated,
    Operand,
    PtxVariable,
    Register,
)
from ..runtime.memory import STAGED_OFFSET, locate, locate_global, read_shared, write_shared
from ..runtime.state import GENERIC, REMOTE, SPACE_SHIFT, WRITES, LaunchState
from .forms import widest_inside
from .special_registers import special_register
from .step import StepCode

SINK = Name("_")


def storage_type(name: str) -> Type:
    """How values of a PTX type are held. Formats that LLVM has no arithmetic for are plain bits."""
    return Type("f" if name in ("f32", "f64") else "s" if name[0] == "s" else "u", TYPE_BITS[name])


class Operation:
    def __init__(self, function: StepCode) -> None:
        self.function = function
        self.instruction = instruction = function.instruction
        self.code = function.code
        self.name = instruction.name
        self.operands = instruction.operands
        self.modifiers = list(instruction.modifiers)

    # Modifiers

    def option(self, choices: Collection[str], default: str = "") -> str:
        """Takes the first modifier that is one of the choices."""
        for index, modifier in enumerate(self.modifiers):
            if modifier in choices:
                return self.modifiers.pop(index)
        return default

    def flag(self, modifier: str) -> bool:
        return bool(self.option((modifier,)))

    def choice(self, choices: Collection[str]) -> str:
        if chosen := self.option(choices):
            return chosen
        raise self.instruction.unsupported(f"it knows only the forms with .{', .'.join(choices)}")

    def ignore(self, modifiers: Collection[str]) -> None:
        """For hints that change no result."""
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in modifiers]

    def type(self, choices: Collection[str] = TYPE_BITS) -> Type:
        return storage_type(self.choice(choices))

    def inexact(self, reason: str) -> None:
        self.function.inexact.append(reason)

    # Operands

    def items(self, index: int) -> tuple[Operand, ...]:
        operand = self.operands[index]
        return operand.items if isinstance(operand, Group) else (operand,)

    def literal(self, index: int) -> int | None:
        """An integer operand's value, if it is known before the kernel runs and the form's signature has it."""
        return self.function.signature.literals[index]

    def sources(self, *types: Type) -> list[Value]:
        """All the operands after the result."""
        if len(self.operands) != 1 + len(types):
            raise self.instruction.unsupported(f"{1 + len(types)} operands were expected")
        return [self.read(operand, type) for operand, type in zip(self.operands[1:], types, strict=True)]

    def read(self, operand: Operand, type: Type) -> Value:
        """A register wider than the type gives its low bits."""
        return self.function.in_each_lane(self.read_uniform(operand, type))

    def read_uniform(self, operand: Operand, type: Type) -> Value:
        """A scalar, if the PTX shows that all lanes have the same value."""
        bits = Type("u", type.bits)
        match operand:
            case Register() if operand.bits == type.bits:
                return self.function.read(operand).view(type)
            case Register() if operand.bits > type.bits > 1:
                return self.function.read(operand).unsigned.to(bits).view(type)
            case Immediate():
                return self._immediate(operand, type)
            case Negated():
                return ~self.read(operand.predicate, BOOL)
            case PtxVariable():
                return self.function.address_of(operand).to(bits).view(type)
            case Address():
                return (self.read_uniform(operand.base, bits) + _offset_of(self, operand).to(bits)).view(type)
            case Name():
                return special_register(self.function, operand.text).to(U64).to(bits).view(type)
            case Group((only,)):
                return self.read(only, type)
        raise self.instruction.unsupported(f"an operand does not have {type.bits} bits")

    def _immediate(self, operand: Immediate, type: Type) -> Value:
        if type.bits > 64:
            raise self.instruction.unsupported(f"a number cannot have {type.bits} bits")

        def number(literal: Immediate) -> int:
            bits = int(literal.value != 0) if type == BOOL else literal_bits(literal, type.bits, type.kind == "f")
            return _as_signed(bits)

        number(operand)  # one of the wrong kind is refused here
        return self.function.number_of(operand, type, lambda each, _: number(each)).to(Type("u", type.bits)).view(type)

    def _fitted(self, operand: Operand, value: Value) -> tuple[Register, Value]:
        """A register wider than the value gets it extended, by its sign if it has one."""
        if isinstance(operand, Group) and len(operand.items) == 1:
            operand = operand.items[0]
        if not isinstance(operand, Register) or operand.bits < value.type.bits:
            raise self.instruction.unsupported(f"its result needs a register of {value.type.bits} bits")
        if operand.bits > value.type.bits:
            value = (value.unsigned if value.type.kind == "f" else value).to(Type("u", operand.bits))
        return operand, value

    def result(self, *values: Value) -> None:
        """Writes the first operand. Of a pair such as `value|predicate`, the second is optional."""
        if len(self.items(0)) > len(values):
            raise self.instruction.unsupported("it has too many results")
        pairs = zip(self.items(0), values, strict=False)
        self.function.write([self._fitted(operand, value) for operand, value in pairs if operand != SINK])


def _as_signed(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _offset_of(op: Operation, address: Address) -> Value:
    return op.function.number_of(address, "offset", lambda each, _: _as_signed(each.offset))


_SPACE_MODIFIERS = SPACES | {
    "shared::cta": SHARED,
    "shared::cluster": SHARED,
    "param::entry": PARAM,
    "param::func": LOCAL,
}


def state_space(op: Operation) -> int | None:
    """None for generic addressing."""
    return _SPACE_MODIFIERS.get(op.option(_SPACE_MODIFIERS))


def describe(op: Operation, space: int | None, size: int, flags: int, *, is_remote: bool = False) -> Value:
    """The integer by which the runtime knows an access."""
    return op.function.access(description(op, space, size, flags, is_remote=is_remote))


def description(op: Operation, space: int | None, size: int, flags: int, *, is_remote: bool = False) -> int:
    """The same without its site."""
    flags |= REMOTE if is_remote or "shared::cluster" in op.instruction.modifiers else 0
    where = GENERIC if space is None else space << SPACE_SHIFT
    return where | flags | size


def address_of(op: Operation, operand: Operand, space: int | None) -> Value:
    if not isinstance(operand, Address):
        raise op.instruction.unsupported("an address in brackets was expected")
    base = operand.base
    address = op.read(base, U32 if isinstance(base, Register) and base.bits == 32 else U64).to(U64)
    offset = _offset_of(op, operand)
    if space is None and isinstance(base, PtxVariable):
        offset += generic_base(op.function.space_of(base))
    address += offset
    return address if space in (None, GLOBAL) else address & 0xFFFFFFFF


def shared_address(op: Operation, operand: Operand, space: int | None) -> Value:
    """Of an instruction that works only on shared memory. Any other generic address becomes null."""
    address = address_of(op, operand, space)
    if space is not None:
        return address
    address -= generic_base(SHARED)
    return (address >> 32).eq(0).select(address, 0)


def stage(op: Operation, values: Sequence[Value]) -> None:
    """Shows the race checks what a store is about to write."""
    for index, value in enumerate(values):
        op.code.store(value, op.function.thread, STAGED_OFFSET + index * value.type.bits // 8)


def space_of_access(op: Operation, operand: Operand, space: int | None) -> int | None:
    """ld.param and st.param also reach a call's variables."""
    if space == PARAM and isinstance(operand, Address) and isinstance(operand.base, PtxVariable):
        return op.function.space_of(operand.base)
    return space


def safe_pointer(op: Operation, operand: Operand, space: int | None, size: int, flags: int) -> Value | None:
    """A host pointer to a parameter or a local variable, if the access needs no check."""
    if not (isinstance(operand, Address) and isinstance(operand.base, PtxVariable) and size <= widest_inside(operand)):
        return None
    function, home = op.function, op.function.space_of(operand.base)
    if space != home or not (home == LOCAL or (home == PARAM and not flags & WRITES)):
        return None
    base = function.thread if home == LOCAL else function.field(LaunchState, "arguments")
    offset = function.number_of(
        operand, "place", lambda each, step: step.places.layout.offset_of(each.base) + each.offset
    )
    return op.code.offset(base, offset)


def pointer_to(
    op: Operation, operand: Operand, space: int | None, size: int, flags: int, values: Sequence[Value] = ()
) -> Value:
    """A host pointer that is safe for one thread to use. A store passes its `values`."""
    space = space_of_access(op, operand, space)
    if (pointer := safe_pointer(op, operand, space, size, flags)) is not None:
        return pointer
    return checked_pointer(op, address_of(op, operand, space), space, size, flags, values)


def checked_pointer(
    op: Operation, address: Value, space: int | None, size: int, flags: int, values: Sequence[Value] = ()
) -> Value:
    if space in (None, SHARED):
        stage(op, values)
    if space == GLOBAL:
        return op.function.call(locate_global, address, describe(op, space, size, flags), size).to(PTR)
    checker = locate if space != SHARED else write_shared if flags & WRITES else read_shared
    return op.function.call(checker, address, describe(op, space, size, flags)).to(PTR)
