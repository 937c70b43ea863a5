"""Moves, logic, shifts and bit fields. PTX clamps every shift count, where LLVM would give poison."""

import operator

from ..codegen.operation import Operation
from ..llvm.ir import BOOL, S32, U32, U64, Type, Value, pack, unpack
from .table import BIT_TYPES, INTEGERS, instruction

_WORDS = ("u32", "s32", "u64", "s64")
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

# For each mode of prmt, the selector that each value of the low two bits stands for.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction("mov")
def move(op: Operation) -> None:
    """Also packs a vector into a register, and unpacks one."""
    type = op.type()
    sources, count = op.items(1), len(op.items(0))
    if len(sources) > 1:
        op.result(pack([op.read(item, Type("u", type.bits // len(sources))) for item in sources]))
    elif count > 1:
        op.result(*unpack(op.sources(type)[0], Type("u", type.bits // count)))
    else:
        op.result(*op.sources(type))


@instruction("selp")
def select(op: Operation) -> None:
    type = op.type()
    if_true, if_false, condition = op.sources(type, type, BOOL)
    op.result(condition.select(if_true, if_false))


@instruction(*_LOGIC)
def logic(op: Operation) -> None:
    type = op.type(("pred", *BIT_TYPES))
    op.result(_LOGIC[op.name](*op.sources(type, type)))


@instruction("not", "cnot")
def invert(op: Operation) -> None:
    (value,) = op.sources(op.type(("pred", *BIT_TYPES)))
    op.result(~value if op.name == "not" else value.eq(0).to(value.type))


def _truth_table(table: int, inputs: list[Value]) -> Value:
    """The function whose truth table is given, the first input being the highest bit of the row number."""
    first, *rest = inputs
    half = 1 << len(rest)
    ones = (1 << half) - 1
    if_clear, if_set = table & ones, table >> half
    if if_clear in (0, ones) and if_set in (0, ones):
        return first.like(-bool(if_set)) if if_clear == if_set else first if if_set else ~first
    if if_clear == if_set:
        return _truth_table(if_set, rest)
    if if_clear == 0:
        return first & _truth_table(if_set, rest)
    if if_set == ones:
        return first | _truth_table(if_clear, rest)
    difference = if_clear ^ if_set
    return _truth_table(if_clear, rest) ^ (first if difference == ones else first & _truth_table(difference, rest))


@instruction("lop3")
def logic_by_table(op: Operation) -> None:
    op.choice(("b32",))
    inputs, table = op.sources(U32, U32, U32, U32)[:3], op.literal(4)
    if table is None:
        raise op.instruction.unsupported("its table must be a number")
    op.result(_truth_table(table & 0xFF, inputs))


def shifted(value: Value, count: Value, left: bool) -> Value:
    last = value.type.bits - 1
    if value.type.kind == "s" and not left:
        return value >> count.min(last).to(value.type)
    safe = (count & last).to(value.type)
    return (count > last).select(0, value << safe if left else value >> safe)


@instruction("shl", "shr")
def shift(op: Operation) -> None:
    value, _ = op.sources(op.type(BIT_TYPES + INTEGERS), U32)
    count = op.read_uniform(op.operands[2], U32)  # one count for all lanes is faster
    op.result(shifted(value, count, op.name == "shl"))


def _count(count: Value, clamps: bool) -> Value:
    return count.min(32) if clamps else count & 31


@instruction("shf")
def funnel_shift(op: Operation) -> None:
    op.choice(("b32",))
    low, high, count = op.sources(U32, U32, U32)
    count = _count(count, op.choice(("clamp", "wrap")) == "clamp").to(U64)
    both = pack([low, high])
    op.result(((both << count) >> 32 if op.choice(("l", "r")) == "l" else both >> count).to(U32))


@instruction("popc", "clz", "brev")
def count_or_reverse(op: Operation) -> None:
    (value,) = op.sources(op.type(("b32", "b64")))
    if op.name == "brev":
        op.result(value.intrinsic("bitreverse"))
    else:
        op.result((value.intrinsic("ctpop") if op.name == "popc" else value.count_zeros("leading")).to(U32))


@instruction("bfind")
def find_highest_bit(op: Operation) -> None:
    (value,) = op.sources(op.type(_WORDS))
    if value.type.kind == "s":
        value = value.max(~value)
    zeros = value.count_zeros("leading").to(U32)
    op.result(value.eq(0).select(-1, zeros if op.flag("shiftamt") else value.type.bits - 1 - zeros))


@instruction("fns")
def find_nth_bit(op: Operation) -> None:
    op.choice(("b32",))

    def formula(mask: Value, base: Value, offset: Value) -> Value:
        downward = offset < 0
        rest = shifted(downward.select(mask.intrinsic("bitreverse"), mask), downward.select(31 - base, base), False)
        rest = offset.eq(0).select(rest & 1, rest)
        for passed in range(1, 33):
            rest = (abs(offset).unsigned > passed).select(rest & (rest - 1), rest)
        distance = rest.count_zeros("trailing")
        return rest.eq(0).select(-1, downward.select(base - distance, base + distance))

    op.result(formula(*op.sources(U32, U32, S32)))


def _low_ones(type: Type, count: Value) -> Value:
    return ~shifted(count.code.constant(Type("u", type.bits), -1), count, left=True)


def _field_bounds(type: Type, position: Value, length: Value) -> tuple[Value, Value]:
    """Only the 32-bit forms ignore the higher bits of a position and a length."""
    return (position & 0xFF, length & 0xFF) if type.bits == 32 else (position.min(0xFF), length.min(0xFF))


@instruction("bfe")
def extract_field(op: Operation) -> None:
    type = op.type(_WORDS)
    value, position, length = op.sources(type, U32, U32)
    position, length = _field_bounds(type, position, length)
    mask = _low_ones(type, length)
    field = shifted(value, position, left=False) & mask
    if type.kind == "s":
        is_negative = (shifted(value, position + length - 1, left=False) & 1).ne(0) & length.ne(0)
        field = is_negative.select(field | ~mask, field)
    op.result(field)


@instruction("bfi")
def insert_field(op: Operation) -> None:
    type = op.type(("b32", "b64"))
    field, base, position, length = op.sources(type, type, U32, U32)
    position, length = _field_bounds(type, position, length)
    mask = shifted(_low_ones(type, length), position, left=True)
    op.result((base & ~mask) | (shifted(field, position, left=True) & mask))


@instruction("bmsk")
def make_mask(op: Operation) -> None:
    op.choice(("b32",))
    clamps = op.choice(("clamp", "wrap")) == "clamp"
    position, length = (_count(value, clamps) for value in op.sources(U32, U32))
    op.result(shifted(_low_ones(U32, length), position, left=True))


@instruction("szext")
def extend(op: Operation) -> None:
    value, length = op.sources(op.type(("u32", "s32")), U32)
    unused = 32 - _count(length, op.choice(("clamp", "wrap")) == "clamp")
    op.result(shifted(shifted(value, unused, left=True), unused, left=False))


@instruction("prmt")
def permute(op: Operation) -> None:
    op.choice(("b32",))
    mode = op.option(_PERMUTE_MODES)

    def formula(low: Value, high: Value, selector: Value) -> Value:
        if mode:
            selectors = sum(value << 16 * index for index, value in enumerate(_PERMUTE_MODES[mode]))
            selector = (low.code.constant(U64, selectors) >> ((selector & 3) * 16).to(U64)).to(U32)
        nibbles = [selector >> position for position in range(0, 16, 4)]
        chosen = [((nibble << 29).signed < 0).select(high, low) >> (nibble << 3 & 24) & 0xFF for nibble in nibbles]

        def with_signs() -> Value:
            pairs = zip(nibbles, chosen, strict=True)
            return _joined([(nibble & 8).ne(0).select((byte >> 7) * 0xFF, byte) for nibble, byte in pairs])

        return low.code.unless((selector & 0x8888).ne(0), _joined(chosen), with_signs)

    low, high, selector = op.sources(U32, U32, U32)
    fixed = op.literal(3)
    if fixed is not None and not mode:
        op.result(_permute_fixed(low, high, fixed))
    else:
        op.result(formula(low, high, selector))


def _joined(four: list[Value]) -> Value:
    return four[0] | four[1] << 8 | four[2] << 16 | four[3] << 24


def _permute_fixed(low: Value, high: Value, selector: int) -> Value:
    """Bytes that move the same way move together."""
    moves: dict[tuple[bool, int], int] = {}
    result = low.like(0)
    for position in range(4):
        nibble = selector >> 4 * position & 15
        if nibble & 8:
            sign = ((high if nibble & 4 else low) << 24 - 8 * (nibble & 3)).signed >> 31
            result |= sign & 0xFF << 8 * position
        else:
            key = bool(nibble & 4), 8 * (position - (nibble & 3))
            moves[key] = moves.get(key, 0) | 0xFF << 8 * position
    for (from_high, distance), mask in moves.items():
        word = high if from_high else low
        result |= (word << distance if distance >= 0 else word >> -distance) & mask
    return result
