"""Integer arithmetic."""

from functools import reduce

from ..codegen.operation import Operation
from ..llvm.ir import BOOL, F64, S32, S64, U32, Type, Value, unpack
from ..runtime.state import Thread
from .table import INTEGERS, instruction

_PACKED = {f"{kind}{bits}x{32 // bits}": Type(kind, bits) for kind in "us" for bits in (8, 16)}


def _doubled(type: Type) -> Type:
    return Type(type.kind, 2 * type.bits)


def _with_carry(op: Operation, left: Value, right: Value, subtracts: bool) -> Value:
    """The forms that read the carry flag (addc, subc, madc) or set it (.cc)."""
    reads, sets = op.name.endswith("c"), op.flag("cc")
    if not (reads or sets):
        return left - right if subtracts else left + right
    wide = Type("u", 2 * left.type.bits)
    # The hardware subtracts by adding the complement, so its flag is set when there is no borrow.
    carry = op.function.field(Thread, "carry").to(wide) if reads else int(subtracts)
    total = left.unsigned.to(wide) + (~right if subtracts else right).unsigned.to(wide) + carry
    if sets:
        op.function.set_field(Thread, "carry", (total >> left.type.bits).to(BOOL).to(S64))
    return total.to(left.type)


@instruction("add", "sub", "addc", "subc")
def add(op: Operation) -> None:
    type = op.type(INTEGERS)
    left, right = op.sources(type, type)
    subtracts = op.name.startswith("sub")
    if type.bits == 32 and op.flag("sat"):
        op.result(left.intrinsic(f"{type.kind}{'sub' if subtracts else 'add'}.sat", right))
    else:
        op.result(_with_carry(op, left, right, subtracts))


@instruction("mul", "mad", "madc")
def multiply(op: Operation) -> None:
    type, part = op.type(INTEGERS), op.choice(("lo", "hi", "wide"))
    result = _doubled(type) if part == "wide" else type
    left, right, *addend = op.sources(type, type, *[result] * (op.name != "mul"))
    if part == "lo":
        product = left * right
    else:
        product = left.to(_doubled(type)) * right.to(_doubled(type))
        if part == "hi":
            product = (product >> type.bits).to(type)
    if not addend:
        op.result(product)
    elif result == S32 and part == "hi" and op.flag("sat"):
        op.result(product.intrinsic("sadd.sat", addend[0]))
    else:
        op.result(_with_carry(op, product, addend[0], subtracts=False))


@instruction("mul24", "mad24")
def multiply_24(op: Operation) -> None:
    type, part = op.type(("u32", "s32")), op.choice(("lo", "hi"))
    left, right, *addend = op.sources(type, type, *[type] * (op.name == "mad24"))
    product = ((left << 8) >> 8).to(S64) * ((right << 8) >> 8).to(S64)
    product = (product >> 16 if part == "hi" else product).to(type)
    op.result(product + addend[0] if addend else product)


@instruction("div", "rem")
def divide(op: Operation) -> None:
    """Division by zero gives all ones, as the GPU's does, and the one quotient that overflows wraps."""
    type = op.type(INTEGERS)
    dividend, divisor = op.sources(type, type)
    by_zero = divisor.eq(0)
    unsafe = by_zero | (divisor.eq(-1) & dividend.eq(type.lowest)) if type.kind == "s" else by_zero
    divisor = unsafe.select(1, divisor)
    # Hosts divide vectors only of floats, and f64 has the bits to truncate such a quotient rightly.
    quotient = dividend / divisor if type.bits == 64 else (dividend.to(F64) / divisor.to(F64)).to(type)
    op.result(by_zero.select(-1, quotient if op.name == "div" else dividend - quotient * divisor))


@instruction("abs", "neg")
def negate(op: Operation) -> None:
    (value,) = op.sources(op.type(("s16", "s32", "s64")))
    op.result(abs(value) if op.name == "abs" else -value)


def _extreme(op: Operation, left: Value, right: Value, relu: bool) -> Value:
    value = left.min(right) if op.name == "min" else left.max(right)
    return value.max(0) if relu else value


@instruction("min", "max")
def extreme(op: Operation) -> None:
    type = op.type(INTEGERS)
    left, right = op.sources(type, type)
    op.result(_extreme(op, left, right, op.flag("relu")))


@instruction("add", "sub", "neg", "min", "max", having=_PACKED)
def on_packed(op: Operation) -> None:
    part = _PACKED[op.choice(_PACKED)]
    parts = [word.view(part) for word in op.sources(*[U32] * (1 if op.name == "neg" else 2))]
    if op.name == "neg":
        result = -parts[0]
    elif op.name in ("min", "max"):
        result = _extreme(op, parts[0], parts[1], op.flag("relu"))
    elif op.flag("sat"):
        result = parts[0].intrinsic(f"{part.kind}{op.name}.sat", parts[1])
    else:
        result = parts[0] + parts[1] if op.name == "add" else parts[0] - parts[1]
    op.result(result.view(U32))


@instruction("sad")
def add_distance(op: Operation) -> None:
    type = op.type(INTEGERS)
    left, right, addend = op.sources(type, type, type)
    op.result(left.max(right) - left.min(right) + addend)


@instruction("dp4a", "dp2a")
def dot_product(op: Operation) -> None:
    left_kind, right_kind = op.type(("u32", "s32")).kind, op.type(("u32", "s32")).kind
    skipped = 2 if op.name == "dp2a" and op.choice(("lo", "hi")) == "hi" else 0

    def formula(left: Value, right: Value, total: Value) -> Value:
        lefts = unpack(left, Type(left_kind, 8 if op.name == "dp4a" else 16))
        for a, b in zip(lefts, unpack(right, Type(right_kind, 8))[skipped:], strict=False):
            total += a.to(U32) * b.to(U32)
        return total

    op.result(formula(*op.sources(U32, U32, U32)))


_VIDEO = {
    "vadd": lambda a, b: a + b,
    "vsub": lambda a, b: a - b,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": Value.min,
    "vmax": Value.max,
    "vavrg": lambda a, b: (a + b + (a + b >= 0).to(S32)) >> 1,
}


@instruction(*(f"{name}{count}" for name in _VIDEO for count in (2, 4)))
def video(op: Operation) -> None:
    """The SIMD-in-a-word instructions, without lane selectors."""
    result, left, right = (Type(op.type(("u32", "s32")).kind, 32 // int(op.name[-1])) for _ in range(3))
    saturates, sums = op.flag("sat"), op.flag("add")

    def formula(a: Value, b: Value, total: Value) -> Value:
        lanes = _VIDEO[op.name[:-1]](a.view(left).to(S32), b.view(right).to(S32))
        if saturates:
            lanes = lanes.max(result.lowest).min(result.highest)
        if sums:
            return reduce(Value.__add__, lanes.deinterleave(32 // result.bits), total)
        return lanes.to(result).view(U32)

    op.result(formula(*op.sources(U32, U32, U32)))
