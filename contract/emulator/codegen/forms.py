"""Instructions that differ only in their registers and numbers have one form, and share its machine code.

A step is the address of that code, followed by the instruction's own numbers. So a new kernel compiles nothing, apart
from the forms that no kernel before it had.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..llvm.jit import ObjectCode
from ..ptx.syntax import Address, Group, Immediate, Instruction, Label, Name, Negated, Operand, PtxVariable, Register
from ..variables import VariableLayout
from .listing import Listing

WIDEST_ACCESS = 32


class KernelTraits(NamedTuple):
    capability: int
    has_fences: bool
    awaits_blocks: bool
    is_async: bool
    is_compact: bool


class FormSignature(NamedTuple):
    """All that an instruction's machine code may depend on."""

    kernel: KernelTraits
    opcode: str
    operands: Hashable
    literals: tuple[int | None, ...]
    """The operands' values, for the few instructions that ask."""
    any_nan: bool
    """Whether nothing looks at the bits of a NaN result."""
    is_update: bool
    """Whether it stores to an address that the kernel also loads from."""


class KernelPlaces(NamedTuple):
    """Where the things that a kernel's instructions name have been put."""

    listing: Listing
    layout: VariableLayout
    rows: Mapping[Register, int]
    labels: Mapping[Label, int]


class Step(NamedTuple):
    instruction: Instruction
    leaves: list[Any]
    """The parts of its operands that are its own: registers, numbers, variables, labels and addresses."""
    offset: int
    places: KernelPlaces


Parameter = Callable[[Step], int]


@dataclass
class Form:
    code: ObjectCode
    parameters: list[Parameter]
    exchange_rows: int = 0
    tables: set[str] = field(default_factory=set)
    inexact: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return 8 * (1 + len(self.parameters))


def shape_of(operand: Operand | None, layout: VariableLayout, leaves: list[Any]) -> Hashable:
    """What is left of an operand without its leaves, which are added to the list."""
    if isinstance(operand, Register):
        leaves.append(operand)
        return operand.bits
    if operand is None or isinstance(operand, Name):
        return operand
    if isinstance(operand, Group):
        return tuple([shape_of(item, layout, leaves) for item in operand.items])
    if isinstance(operand, Negated):
        return Negated, shape_of(operand.predicate, layout, leaves)
    leaves.append(operand)
    if isinstance(operand, Immediate):
        return Immediate, operand.float_bits
    if isinstance(operand, Address):
        return Address, shape_of(operand.base, layout, leaves), widest_inside(operand)
    return (PtxVariable, layout.space_of(operand)) if isinstance(operand, PtxVariable) else Label


def widest_inside(address: Address) -> int:
    """The widest access at this address that is sure to be aligned and inside its variable."""
    if not isinstance(address.base, PtxVariable) or address.offset < 0:
        return 0
    size = WIDEST_ACCESS
    while size and (address.offset % size or address.offset + size > address.base.size):
        size //= 2
    return size


def with_distinct_leaves(operand: Any) -> Any:
    """A copy in which no two leaves are the same object, so that each tells its place."""
    if isinstance(operand, Group):
        return Group(tuple(map(with_distinct_leaves, operand.items)))
    if isinstance(operand, Negated):
        return Negated(with_distinct_leaves(operand.predicate))
    if isinstance(operand, Address):
        return Address(with_distinct_leaves(operand.base), operand.offset)
    return operand and replace(operand)
