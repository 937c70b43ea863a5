"""Where each PTX register lives.

One that outlasts a stop lives in the thread's record, so nothing is saved or restored when threads switch.
One that is set once is a plain LLVM value, and the rest are stack slots that LLVM promotes.
One that only ever holds a literal needs no home at all.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ..llvm.ir import BOOL, U8, Builder, Type, Value
from ..ptx.flow import BasicBlock
from ..ptx.parser import literal_bits
from ..ptx.syntax import Immediate, Register


def _literals(blocks: list[BasicBlock]) -> dict[Register, int]:
    instructions = [instruction for block in blocks for instruction in block.instructions]
    writes = Counter(register for instruction in instructions for register in instruction.written())
    literals = {}
    for item in instructions:
        match item.opcode, item.operands:
            case "mov.b32" | "mov.u32" | "mov.s32" | "mov.f32", (Register(bits=32) as register, Immediate() as literal):
                if writes[register] == 1:
                    literals[register] = literal_bits(literal, 32, item.opcode == "mov.f32")
    return literals


class Registers:
    def __init__(self, code: Builder, blocks: list[BasicBlock], kept: set[Register], first_offset: int) -> None:
        self.code = code
        self.thread = code.parameters[0]
        self.offsets: dict[Register, int] = {}
        self.slots: dict[Register, Value] = {}
        self.values: dict[Register, Value] = {}
        self.recent: dict[Register, Value] = {}  # loads and stores that the current point always follows

        set_once: dict[Register, bool] = {}  # in order of appearance, which keeps the code the same on every run
        for block in blocks:
            for instruction in block.instructions:
                for register in instruction.read():
                    set_once.setdefault(register, False)
                for register in instruction.written():
                    set_once[register] = register not in set_once and instruction.guard is None
        self.end = first_offset
        self.literals = _literals(blocks)
        self.values.update((r, code.constant(Type("u", r.bits), bits)) for r, bits in self.literals.items())
        for register in sorted(set_once, key=lambda register: -register.bits):
            if register in self.literals:
                continue
            if register in kept:
                self.offsets[register] = self.end
                self.end += max(register.bits // 8, 1)
            elif not set_once[register]:
                self.slots[register] = code.variable(Type("u", register.bits))

    def read(self, register: Register) -> Value:
        if register in self.values:
            return self.values[register]
        if register not in self.recent:
            type = Type("u", register.bits)
            if register in self.slots:
                self.recent[register] = self.code.load(type, self.slots[register])
            else:
                stored = U8 if type == BOOL else type
                self.recent[register] = self.code.load(stored, self.thread, self.offsets[register]).to(type)
        return self.recent[register]

    def write(self, register: Register, value: Value) -> None:
        if register in self.offsets:
            self.code.store(value.to(U8) if register.bits == 1 else value, self.thread, self.offsets[register])
        elif register in self.slots:
            self.code.store(value.view(Type("u", register.bits)), self.slots[register])
        else:
            self.values.setdefault(register, value)  # a literal is there already
            return
        self.recent[register] = value

    def forget(self) -> None:
        """At a point that other paths lead to."""
        self.recent = {}

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        before = dict(self.recent)
        yield
        self.recent = {register: value for register, value in before.items() if self.recent.get(register) is value}
