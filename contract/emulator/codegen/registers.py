"""Gives each register a row in its warp's register file: its 32 lanes side by side, or a bit each for a predicate.

A kernel has thousands of registers, of which few are live at once. Those share rows, so that they stay in the cache.
A row is only ever shared at one width, so a lane's bytes are never another lane's.
"""

from collections import Counter, defaultdict

from ..ptx.flow import BasicBlock, live_registers
from ..ptx.parser import literal_bits
from ..ptx.syntax import Immediate, Register
from ..runtime.state import LANES
from ..variables import aligned

_MOVES = {"mov.b32", "mov.u32", "mov.s32", "mov.f32"}


def take_literals(blocks: list[BasicBlock]) -> dict[Register, int]:
    """The registers that only ever hold one literal. Their `mov` is removed."""
    instructions = [instruction for block in blocks for instruction in block.instructions]
    writes = Counter(register for instruction in instructions for register in instruction.written())
    literals, moves = {}, set()
    for item in instructions:
        match item.operands:
            case (Register(bits=32) as register, Immediate() as literal) if item.opcode in _MOVES:
                if writes[register] == 1:
                    literals[register] = literal_bits(literal, 32, item.opcode == "mov.f32")
                    moves.add(item)
    for block in blocks:
        block.instructions = [item for item in block.instructions if item not in moves]
    return literals


class RegisterFile:
    def __init__(self, blocks: list[BasicBlock], literals: dict[Register, int]) -> None:
        values = {value: 4 * LANES * number for number, value in enumerate(dict.fromkeys(literals.values()))}
        self.literal_rows = b"".join(value.to_bytes(4, "little") * LANES for value in values)
        """What the file starts with."""
        self.rows = {register: values[value] for register, value in literals.items()}
        self.size = len(self.literal_rows)

        spans = {register: span for register, span in _live_spans(blocks).items() if register not in literals}
        ending = sorted(spans, key=lambda register: -spans[register][1])
        free: dict[int, list[int]] = defaultdict(list)
        for register in sorted(spans, key=lambda register: spans[register][0]):
            while spans[ending[-1]][1] < spans[register][0]:
                ended = ending.pop()
                free[ended.bits].append(self.rows[ended])
            self.rows[register] = free[register.bits].pop() if free[register.bits] else self._new_row(register.bits)

    def _new_row(self, bits: int) -> int:
        size = bits * LANES // 8
        start = aligned(self.size, min(size, 64))
        self.size = start + size
        return start


def _live_spans(blocks: list[BasicBlock]) -> dict[Register, list[int]]:
    """The first and last place at which each register holds a value. One that is read unset never shares."""
    before, after = live_registers(blocks)
    spans: dict[Register, list[int]] = {}
    edges = []
    place = 0
    for block in blocks:
        edges.append((place, before[block]))
        for instruction in block.instructions:
            place += 1
            for register in (*instruction.read(), *instruction.written()):
                spans.setdefault(register, [place, place])[1] = place
        place += 1
        edges.append((place, after[block]))
    for edge, live in [*edges, (place, before[blocks[0]])]:
        for register in live:
            span = spans[register]
            span[:] = min(span[0], edge), max(span[1], edge)
    return spans
