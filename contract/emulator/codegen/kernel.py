"""Drives the translation of one entry, from PTX text to a list of steps."""

from array import array
from dataclasses import dataclass
from typing import Any

from ..instructions import suspends, translate
from ..llvm.jit import Cache, ObjectCode
from ..llvm.structs import size_of
from ..ptx.accumulators import check_accumulators
from ..ptx.float_pairs import split_pairs
from ..ptx.flow import BasicBlock, basic_blocks, in_running_order, unseen_nans
from ..ptx.inline import flatten
from ..ptx.ptxas_passes import fusable_sums, fuse, rewrite_approximations
from ..ptx.runtime_passes import insert_pauses, is_fence, mark_guesses, may_await_blocks
from ..ptx.syntax import (
    Address,
    Immediate,
    Instruction,
    Label,
    Operand,
    PtxFunction,
    PtxLocation,
    PtxModule,
    PtxVariable,
    Register,
)
from ..results import Unsupported
from ..runtime.state import Thread
from ..variables import ModuleVariables, VariableLayout
from .forms import Form, FormSignature, KernelPlaces, KernelTraits, Step, shape_of
from .listing import Listing
from .operation import Operation
from .registers import RegisterFile, take_literals
from .step import NeedsThread, StepCode

_STEPS_PER_STOP = 8
_STEPS_PER_BULK_COPY = 256
_COMPACT = {"wgmma", "bulk", "mapa", "getctarank", "shared::cluster"}  # see `addresses`
# The operands whose values a translator may ask for.
_LITERAL_OPERANDS = {"prmt": (3,), "lop3": (4,), "cp": (2,), "wgmma": (0, 4, 5, 6, 7), "setmaxnreg": (0,)}

_forms: dict[FormSignature, Form] = {}


@dataclass(frozen=True)
class Translation:
    steps: "array[int]"
    """Each starts with a gap for the address of its code."""
    codes: dict[ObjectCode, list[int]]
    """The gaps that each fills."""
    literal_rows: bytes
    register_bytes: int
    listing: Listing
    layout: VariableLayout


def translate_entry(
    module: PtxModule, entry: PtxFunction, variables: ModuleVariables, may_fuse: bool, cache: Cache | None
) -> Translation:
    if ".blocksareclusters" in entry.directives:
        raise Unsupported(f"The cpu backend cannot run `{entry.name}`: .blocksareclusters is not emulated.")
    blocks = basic_blocks(flatten(module, entry))
    split_pairs(blocks, module.capability)
    rewrite_approximations(blocks)
    uncertain = fusable_sums(blocks) if may_fuse else []
    if uncertain:
        fuse(blocks)
    insert_pauses(blocks)
    mark_guesses(blocks)
    listing = Listing(lines=[_lines_of(block) for block in blocks])
    starts = _starts_of(blocks)
    check_accumulators(blocks)
    literals = take_literals(blocks)
    instructions = [instruction for block in blocks for instruction in block.instructions]

    layout = VariableLayout(variables, entry, size_of(Thread))
    if any(item.name in _COMPACT or not _COMPACT.isdisjoint(item.modifiers) for item in instructions):
        layout.make_compact(_shared_variables(instructions))
    listing.is_async = layout.is_compact or any(map(_is_async, instructions))
    if uncertain:
        listing.inexact["ptxas may fuse an unrounded mul with this add, or not"] = uncertain[0]
    has_fences, awaits_blocks = any(map(is_fence, instructions)), may_await_blocks(instructions)
    traits = KernelTraits(module.capability, has_fences, awaits_blocks, listing.is_async, layout.is_compact)
    finder = _FormFinder(blocks, traits, literals, layout, cache)
    ordered = in_running_order(blocks)
    return _place(_with_starts_and_jumps(ordered, starts), finder, RegisterFile(ordered, literals), listing, layout)


def _is_async(item: Instruction) -> bool:
    return "mbarrier" in item.opcode or item.opcode.startswith(("barrier.cluster", "setmaxnreg"))


def _shared_variables(instructions: list[Instruction]) -> list[PtxVariable]:
    named = [each.base if isinstance(each, Address) else each for item in instructions for each in item.operands]
    return list(dict.fromkeys(each for each in named if isinstance(each, PtxVariable) and each.space == "shared"))


def _lines_of(block: BasicBlock) -> frozenset[str]:
    """A block that only ends the kernel with an error is not meant to be reached."""
    if any(item.name in ("trap", "assertfail") for item in block.instructions):
        return frozenset()
    return frozenset(item.location.source for item in block.instructions if item.location.source)


def _steps_of(instruction: Instruction) -> int:
    if instruction.name == "wgmma":
        return _STEPS_PER_STOP + 2 * len(instruction.written())
    if "bulk" in instruction.modifiers:
        return _STEPS_PER_BULK_COPY
    return _STEPS_PER_STOP if suspends(instruction) else 1


def _starts_of(blocks: list[BasicBlock]) -> list[Instruction]:
    """The instruction that counts each block's work."""
    loop_heads = {target for block in blocks for target in block.successors if target.index <= block.index}
    return [
        Instruction(
            "start_block",
            ("loop",) * (block in loop_heads),
            (Immediate(block.index), Immediate(sum(map(_steps_of, block.instructions)))),
            block.instructions[0].location if block.instructions else PtxLocation(0),
        )
        for block in blocks
    ]


def _with_starts_and_jumps(blocks: list[BasicBlock], starts: list[Instruction]) -> list[Instruction | Label]:
    """A block that no longer comes before the one that it falls into jumps there."""
    labels = [Label("start") for _ in blocks]
    body: list[Instruction | Label] = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        body += [labels[block.index], *block.labels, starts[block.index], *block.instructions]
        where = starts[block.index].location
        if block.index == len(blocks) - 1:
            body.append(Instruction("exit", (), (), where))
        elif block.falls_through and not (following and following.index == block.index + 1):
            body.append(Instruction("bra", (), (labels[block.index + 1],), where))
    return body


class _FormFinder:
    def __init__(
        self,
        blocks: list[BasicBlock],
        traits: KernelTraits,
        literals: dict[Register, int],
        layout: VariableLayout,
        cache: Cache | None,
    ) -> None:
        self._traits, self._literals, self._layout, self._cache = traits, literals, layout, cache
        self._unseen_nans = unseen_nans(blocks)
        loads = [item for block in blocks for item in block.instructions if item.name == "ld"]
        self._loaded_addresses = {operand for item in loads for operand in item.operands[1:2]}

    def find(self, item: Instruction) -> tuple[Form, list[Any]]:
        """With the instruction's leaves."""
        leaves: list[Any] = []
        operands, first = item.operands, item.operands[0] if item.operands else None
        shape = tuple([shape_of(operand, self._layout, leaves) for operand in (*operands, item.guard)])
        literals: tuple[int | None, ...] = ()
        if asked := _LITERAL_OPERANDS.get(item.name):
            literals = tuple(self._value(each) if at in asked else None for at, each in enumerate(operands))
        any_nan = isinstance(first, Register) and first in self._unseen_nans and "f32" in item.modifiers
        is_update = item.name == "st" and first in self._loaded_addresses
        signature = FormSignature(self._traits, item.opcode, shape, literals, any_nan, is_update)
        if (form := _forms.get(signature)) is None:
            try:
                form = self._generate(item, signature, by_thread=False)
            except NeedsThread:
                form = self._generate(item, signature, by_thread=True)
            _forms[signature] = form
        return form, leaves

    def _value(self, operand: Operand) -> int | None:
        if isinstance(operand, Register):
            return self._literals.get(operand)
        return operand.value if isinstance(operand, Immediate) and not operand.float_bits else None

    def _generate(self, item: Instruction, signature: FormSignature, by_thread: bool) -> Form:
        function = StepCode(item, signature, self._layout, self._cache, by_thread)
        return function.generate(lambda: translate(Operation(function)))


def _place(
    body: list[Instruction | Label],
    finder: _FormFinder,
    registers: RegisterFile,
    listing: Listing,
    layout: VariableLayout,
) -> Translation:
    labels: dict[Label, int] = {}
    places, offset = KernelPlaces(listing, layout, registers.rows, labels), 0
    placed: list[tuple[Form, Step]] = []
    for item in body:
        if isinstance(item, Label):
            labels[item] = offset
            continue
        form, leaves = finder.find(item)
        placed.append((form, Step(item, leaves, offset, places)))
        offset += form.size

    steps, codes = array("q"), dict[ObjectCode, list[int]]()
    for form, step in placed:
        if form.code not in codes:
            listing.tables |= form.tables
            listing.exchange_rows = max(listing.exchange_rows, form.exchange_rows)
        for reason in form.inexact:
            listing.inexact.setdefault(reason, step.instruction)
        codes.setdefault(form.code, []).append(len(steps))
        steps.append(0)
        steps.extend([parameter(step) for parameter in form.parameters])
    listing.forget_operands()
    return Translation(steps, codes, registers.literal_rows, registers.size, listing, layout)
