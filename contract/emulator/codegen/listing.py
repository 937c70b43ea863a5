"""What the numbers in a kernel's steps stand for."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..llvm.jit import ObjectCode
from ..ptx.syntax import Instruction
from ..runtime.state import EXCHANGE_ROWS, EXIT, MAX_SITES


class StopEntry(NamedTuple):
    kind: int
    handler: ObjectCode | None = None
    variant: int = 0
    pairs_with: int | str = 0  # lanes meet at stops that are equal in this too


@dataclass
class Listing:
    stops: dict[StopEntry, int] = field(default_factory=lambda: {StopEntry(EXIT): 0})
    waits: dict[int, Instruction] = field(default_factory=dict)  # where threads may stop, by the step's offset
    sites: list[Instruction] = field(default_factory=list)
    lines: list[frozenset[str]] = field(default_factory=list)  # the user's source lines in each basic block
    tables: set[str] = field(default_factory=set)
    exchange_rows: int = EXCHANGE_ROWS
    is_async: bool = False  # whether it has mbarriers, bulk copies, wgmma or clusters
    inexact: dict[str, Instruction] = field(default_factory=dict)  # each reason, and where it first applies

    def site_of(self, instruction: Instruction) -> int:
        """The number by which reports name the instruction that is being placed."""
        if not self.sites or self.sites[-1] is not instruction:
            self.sites.append(instruction)
        if len(self.sites) > MAX_SITES:
            raise instruction.unsupported(f"the kernel has more than {MAX_SITES:,} memory instructions")
        return len(self.sites) - 1

    def forget_operands(self) -> None:
        """No report needs them, and they would be most of what is stored."""
        self.sites = list(map(_bare, self.sites))
        self.waits = {offset: _bare(item) for offset, item in self.waits.items()}
        self.inexact = {reason: _bare(item) for reason, item in self.inexact.items()}


def _bare(item: Instruction) -> Instruction:
    return Instruction(item.name, item.modifiers, (), item.location)
