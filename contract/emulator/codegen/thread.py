"""The function being generated: its fields, stops and special registers, and what the launch needs to know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..llvm.ir import S64, U32, Builder, Routine, Value
from ..llvm.native import routine
from ..llvm.structs import fields
from ..ptx.syntax import Instruction, Label, Operand, Register
from ..runtime.state import EXIT, HALTED, LANES, MAX_SITES, LaunchState, Thread, ThreadBlock, halt
from ..variables import RESERVED_SHARED, VariableLayout
from .registers import Registers

ROW_BYTES = 4 * LANES


@dataclass(frozen=True)
class StopEntry:
    kind: int
    handler: Routine | None = None
    variant: int = 0
    pairs_with: object = None  # lanes meet at stops that are equal in this too


@dataclass
class Listing:
    """What the numbers in the generated code stand for."""

    stops: dict[StopEntry, int] = field(default_factory=lambda: {StopEntry(EXIT): 0})
    resumes: list[Instruction] = field(default_factory=list)  # where a thread waits, by its `resume` less one
    sites: list[Instruction] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    inexact: dict[str, Instruction] = field(default_factory=dict)  # each reason, and where it first applies


class ThreadCode:
    def __init__(self, code: Builder, registers: Registers, layout: VariableLayout) -> None:
        self.code, self.registers, self.layout = code, registers, layout
        self.thread, self.machine = code.parameters
        self.listing = Listing()
        self.labels: dict[Label, str] = {}
        self.unseen_nans: set[Register] = set()
        self.has_fences = False
        self.awaits_blocks = False
        self.loaded_addresses: set[Operand] = set()
        self.fuel, self.key = code.variable(S64), code.variable(S64)
        self.resume_labels: list[str] = []
        self.leave_label = code.label()

    def field(self, record: type, name: str, base: Value | None = None) -> Value:
        base = base if base is not None else self.machine if record is LaunchState else self.thread
        return self.code.load(S64, base, fields(record)[name][0])

    def set_field(self, name: str, value: Value) -> None:
        self.code.store(value, self.thread, fields(Thread)[name][0])

    def call(self, function: Callable[..., Any], *arguments: Value | int) -> Value:
        """Calls a function of the runtime, with the thread as its first argument."""
        numbers = [item.to(S64) if isinstance(item, Value) else self.code.constant(S64, item) for item in arguments]
        return self.code.call(routine(function), S64, self.thread.to(S64), *numbers)

    def site(self, instruction: Instruction) -> int:
        """The number by which reports name an instruction."""
        sites = self.listing.sites
        if not sites or sites[-1] is not instruction:
            sites.append(instruction)
        if len(sites) > MAX_SITES:
            raise instruction.unsupported(f"the kernel has more than {MAX_SITES:,} memory instructions")
        return len(sites) - 1

    def table(self, name: str) -> Value:
        tables = self.listing.tables
        if name not in tables:
            tables.append(name)
        return self.code.load(S64, self.field(LaunchState, "tables"), 8 * tables.index(name))

    def leave(self, key: Value | int) -> None:
        self.code.store(self.code.constant(S64, key) if isinstance(key, int) else key, self.key)
        self.code.jump(self.leave_label)

    def halt(self, event: int, instruction: Instruction, extra: Value | int = 0) -> None:
        self.call(halt, event, self.site(instruction), extra)
        self.leave(HALTED)

    def stop(
        self, instruction: Instruction, entry: StopEntry, detail: Value, operands: Sequence[Value | None] = ()
    ) -> None:
        """Puts operands in the exchange and returns to the scheduler. The code that follows runs on resumption."""
        code, listing = self.code, self.listing
        if operands:
            column = self.field(Thread, "exchange")
            for index, operand in enumerate(operands):
                if operand is not None:
                    code.store(operand.unsigned.to(U32), column, index * ROW_BYTES)
        number = listing.stops.setdefault(entry, len(listing.stops))
        listing.resumes.append(instruction)
        self.set_field("resume", code.constant(S64, len(listing.resumes)))
        self.leave(detail.unsigned.to(S64) | number << 32)
        self.resume_labels.append(code.label())
        code.begin(self.resume_labels[-1])
        self.registers.forget()

    def results(self, *rows: int) -> list[Value]:
        """This lane's words of the exchange, after a stop."""
        column = self.field(Thread, "exchange")
        return [self.code.load(U32, column, row * ROW_BYTES) for row in rows]


_LANE_MASKS: dict[str, Callable[[Value], Value]] = {
    "%lanemask_eq": lambda bit: bit,
    "%lanemask_lt": lambda bit: bit - 1,
    "%lanemask_le": lambda bit: bit + bit - 1,
    "%lanemask_gt": lambda bit: -(bit + bit),
    "%lanemask_ge": lambda bit: -bit,
}
# An ordinary launch has no grid workspace, so a cooperative grid sync traps here as it would on the GPU.
_CONSTANTS = {"%nwarpid": 64, "%envreg1": 0, "%envreg2": 0}
_CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


def special_register(function: ThreadCode, instruction: Instruction, name: str) -> Value:
    code = function.code
    family, _, axis = name.partition(".")
    if axis in ("x", "y", "z"):
        if family == "%tid":
            return function.field(Thread, axis)
        if family == "%ctaid":
            return function.field(ThreadBlock, axis, function.field(Thread, "block"))
        if family in ("%ntid", "%nctaid"):
            return function.field(LaunchState, f"{'block' if family == '%ntid' else 'grid'}_{axis}")
    if name == "%laneid":
        return function.field(Thread, "index") & (LANES - 1)
    if name in _LANE_MASKS:
        return _LANE_MASKS[name](code.constant(S64, 1) << special_register(function, instruction, "%laneid"))
    if name == "%dynamic_smem_size":
        return function.field(LaunchState, "dynamic_bytes")
    if name == "%reserved_smem_offset_1":
        return code.constant(S64, function.layout.address_of(RESERVED_SHARED))
    if name in _CONSTANTS:
        return code.constant(S64, _CONSTANTS[name])
    if name == "%warpid":
        function.listing.inexact.setdefault("%warpid is a hardware slot on the GPU", instruction)
        return function.field(Thread, "index") >> 5
    if name in _CLOCKS:
        function.listing.inexact.setdefault(f"{name} counts steps here", instruction)
        return (
            function.field(LaunchState, "steps")
            + function.field(LaunchState, "max_steps")
            - code.load(S64, function.fuel)
        )
    kind = "register" if name.startswith("%") else "variable, and function pointers are not supported"
    raise instruction.unsupported(f"`{name}` is not a known {kind}")
