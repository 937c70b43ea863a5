"""The rewrites by which ptxas changes a kernel's bits: it expands or folds approximations, and fuses multiplies."""

from collections import Counter
from dataclasses import dataclass, field, replace

from .float_pairs import PAIRED
from .flow import BasicBlock, live_registers
from .syntax import Immediate, Instruction, Operand, Register

_PURE = {"mov", "cvt", "neg", "abs", "add", "sub", "mul", "fma", "min", "max", "divisor_scale"}


def rewrite_approximations(blocks: list[BasicBlock]) -> None:
    """Does what ptxas does to approximate instructions before it fuses anything.

    It expands a fast division into a reciprocal and a multiply, which may then be fused with an add. And where it knows
    the argument of an approximation, it computes the correctly rounded result instead of asking the hardware.
    """
    for block in blocks:
        block.instructions = [new for old in block.instructions for new in _expanded(old)]
    writes = Counter(register for block in blocks for item in block.instructions for register in item.written())
    constants: set[Operand] = set()
    for block in blocks:
        for index, item in enumerate(block.instructions):
            is_approximate = "approx" in item.modifiers and item.name not in _PURE
            if not (is_approximate or item.name in _PURE):
                continue
            if all(isinstance(source, Immediate) or source in constants for source in item.operands[1:]):
                constants.update(register for register in item.written() if writes[register] == 1)
                if is_approximate:
                    block.instructions[index] = replace(item, modifiers=(*item.modifiers, "constant"))


def _expanded(division: Instruction) -> list[Instruction]:
    if division.opcode.replace(".ftz", "") not in ("div.approx.f32", "div.full.f32") or len(division.operands) != 3:
        return [division]
    result, dividend, divisor = division.operands
    single = ("ftz", "f32") if "ftz" in division.modifiers else ("f32",)
    steps = []

    def step(name: str, modifiers: tuple[str, ...], *sources: Operand) -> Register:
        temporary = Register(name, 32)
        steps.append(Instruction(name, modifiers, (temporary, *sources), division.location))
        return temporary

    if division.opcode != "div.approx.ftz.f32":
        scale = step("divisor_scale", division.modifiers, divisor)
        dividend, divisor = (step("mul", ("rn", *single), operand, scale) for operand in (dividend, divisor))
    reciprocal = step("rcp", ("approx", "ftz", "f32"), divisor)
    return [*steps, replace(division, name="mul", modifiers=single, operands=(result, dividend, reciprocal))]


_FLOATS = {"f32", "f64", "f16", "f16x2", "bf16", "bf16x2"}
_ROUNDINGS = {"rn", "rz", "rm", "rp"}


@dataclass(eq=False)
class _Product:
    multiply: Instruction
    uses: int = 0
    fusable: bool = True
    factors: list[Operand] = field(default_factory=list)  # copies, since the originals may be overwritten


@dataclass(frozen=True)
class _Term:
    product: _Product
    negated: bool


def _is_unrounded(instruction: Instruction, *names: str) -> bool:
    modifiers = instruction.modifiers
    return instruction.name in names and not _FLOATS.isdisjoint(modifiers) and _ROUNDINGS.isdisjoint(modifiers)


def _is_product(instruction: Instruction) -> bool:
    return _is_unrounded(instruction, "mul") and "sat" not in instruction.modifiers and len(instruction.operands) == 3


def _is_sum(instruction: Instruction) -> bool:
    return _is_unrounded(instruction, "add", "sub") and len(instruction.operands) == 3


def _is_pair(instruction: Instruction, *names: str) -> bool:
    """Up to 13.0 at least, ptxas fuses these even with .rn. It no longer does in 13.5, and nor does the emulator."""
    return instruction.name in names and {PAIRED, "rn"} <= set(instruction.modifiers)


def _is_copy(instruction: Instruction) -> bool:
    is_plain = len(instruction.operands) == 2 and all(isinstance(item, Register) for item in instruction.operands)
    is_free_negation = _is_unrounded(instruction, "neg") and "bf16" not in instruction.opcode  # that one is an fma
    return is_plain and (instruction.name == "mov" or is_free_negation)


def fusable_sums(blocks: list[BasicBlock]) -> list[Instruction]:
    """The unrounded adds that may be given an unrounded product, in whichever block."""
    instructions = [instruction for block in blocks for instruction in block.instructions]
    products = {r for item in instructions if _is_product(item) or _is_pair(item, "mul") for r in item.written()}
    copies = [item for item in instructions if _is_copy(item)]
    while more := {r for item in copies if item.operands[1] in products for r in item.written()} - products:
        products |= more
    return [
        item
        for item in instructions
        if (_is_sum(item) or _is_pair(item, "add", "sub")) and not products.isdisjoint(item.read())
    ]


def fuse(blocks: list[BasicBlock]) -> None:
    """Fuses multiplies into adds as ptxas does, where neither names a rounding mode.

    A product is fused if all its uses, seen through `neg` and `mov`, are unrounded adds or subtractions in its basic
    block. Between two products, an add takes the one with fewer uses, then its first operand. An f32 or f64 product
    that one of its uses passes over is not fused at all. The rule was fitted to ptxas's output, which is free to
    differ, so a kernel with such pairs is reported as inexact.
    """
    for block, live in live_registers(blocks)[1].items():
        replaced: dict[Instruction, list[Instruction]] = {}
        for addition, (side, term) in _choose(_trace_products(block, live)).items():
            if not term.product.factors:
                replaced[term.product.multiply] = _keep_factors(term.product)
            replaced[addition] = [_fused(addition, side, term)]
        block.instructions = [new for old in block.instructions for new in replaced.get(old, [old])]


def _choose(sums: dict[Instruction, dict[int, _Term]]) -> dict[Instruction, tuple[int, _Term]]:
    """The product that each add takes in, and its position."""
    while True:
        chosen = {}
        for addition, terms in sums.items():
            candidates = [(side, term) for side, term in terms.items() if term.product.fusable]
            if candidates:
                chosen[addition] = min(candidates, key=lambda candidate: (candidate[1].product.uses, candidate[0]))
        taken = Counter(term.product for _, term in chosen.values())
        partly_taken = [
            product for product, count in taken.items() if count < product.uses and "f16" not in product.multiply.opcode
        ]
        if not partly_taken:
            return chosen
        partly_taken[0].fusable = False


def _trace_products(block: BasicBlock, live: set[Register]) -> dict[Instruction, dict[int, _Term]]:
    """For each unrounded add, the products among its operands, by position."""
    holds: dict[Operand, _Term] = {}
    sums: dict[Instruction, dict[int, _Term]] = {}
    for instruction in block.instructions:
        result = None
        if _is_copy(instruction) and instruction.guard is None:
            if source := holds.get(instruction.operands[1]):
                result = _Term(source.product, source.negated != (instruction.name == "neg"))
        elif _is_sum(instruction):
            sums[instruction] = {side: holds[item] for side in (1, 2) if (item := instruction.operands[side]) in holds}
            for term in sums[instruction].values():
                term.product.uses += 1
                term.product.fusable &= set(term.product.multiply.modifiers) == set(instruction.modifiers) - {"sat"}
        else:
            for register in instruction.read():
                if register in holds:
                    holds[register].product.fusable = False
            if _is_product(instruction) and instruction.guard is None:
                result = _Term(_Product(instruction), negated=False)
        for register in instruction.written():
            overwritten = holds.pop(register, None)
            if overwritten and instruction.guard is not None:
                overwritten.product.fusable = False
            if result:
                holds[register] = result
    for held, term in holds.items():
        term.product.fusable &= held not in live
    return sums


def _keep_factors(product: _Product) -> list[Instruction]:
    multiply = product.multiply
    copies = []
    for factor in multiply.operands[1:]:
        if isinstance(factor, Register):
            copy = Register(factor.name, factor.bits)
            copies.append(Instruction("mov", (f"b{factor.bits}",), (copy, factor), multiply.location))
            factor = copy
        product.factors.append(factor)
    return [*copies, multiply]


def _fused(addition: Instruction, side: int, term: _Term) -> Instruction:
    """An fma with two modifiers of the emulator's own, which negate the product and the addend."""
    subtracts = addition.name == "sub"
    signs = ["negate_product"] * (term.negated != (subtracts and side == 2)) + ["negate_addend"] * (
        subtracts and side == 1
    )
    operands = (addition.operands[0], *term.product.factors, addition.operands[3 - side])
    return replace(addition, name="fma", modifiers=("rn", *signs, *addition.modifiers), operands=operands)
