"""Puts what native code reports during a launch into words: faults, hangs and device-side printf."""

import ctypes
import re
import struct
from collections.abc import Callable

from . import addresses
from .addresses import CONST, GLOBAL, LOCAL, PARAM, SHARED, SPACES
from .codegen.thread import Listing
from .llvm.structs import size_of
from .ptx.syntax import Instruction
from .results import Fault, FaultKind, GlobalBuffer, Hang, LaunchResult, Trap
from .runtime import shared_races, state
from .runtime.state import LaunchState, Thread
from .variables import DYNAMIC_SHARED, VariableLayout

Reader = Callable[[int, int], bytes]  # gives up to that many bytes at a generic address

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,3})(?:\.(\*|\d{0,3}))?(hh|h|ll|l|z|j|t)?([diuoxXcspfFeEgGaA%])")
_MAX_STRING = 4096
_MAX_WIDTH = 999


def format_values(text: int, values: int, read: Reader) -> tuple[str, int]:
    """The output, and the number of arguments, which CUDA's printf returns. Each has its natural alignment."""
    offset = count = 0

    def string(address: int) -> str:
        return read(address, _MAX_STRING).partition(b"\0")[0].decode(errors="replace")

    def take(size: int) -> bytes:
        nonlocal offset, count
        offset += -offset % size + size
        count += 1
        return read(values + offset - size, size).ljust(size, b"\0")

    def integer(size: int, signed: bool = False, used: int = 8) -> int:
        return int.from_bytes(take(size)[:used], "little", signed=signed)

    def bound(field: str) -> str:
        return str(max(-_MAX_WIDTH, min(integer(4, signed=True), _MAX_WIDTH))) if field == "*" else field

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        spec = f"%{flags}{bound(width)}"
        if precision is not None and not (digits := bound(precision)).startswith("-"):
            spec += f".{digits}"
        if kind == "s":
            return f"{spec}s" % string(integer(8))
        if kind == "p":
            return f"{spec}s" % hex(integer(8))
        if kind == "c":
            return f"{spec}s" % chr(integer(4, used=1))
        if kind in "diuoxX":
            size = 4 if length in (None, "h", "hh") else 8
            return f"{spec}{kind}" % integer(size, kind in "di", {"h": 2, "hh": 1}.get(length, 8))
        (number,) = struct.unpack("<d", take(8))
        return number.hex() if kind in "aA" else f"{spec}{kind}" % number

    output = _CONVERSION.sub(convert, string(text))
    return output, count


_KINDS: dict[int, FaultKind] = {
    state.OUT_OF_BOUNDS: "out of bounds",
    state.MISALIGNED: "misaligned",
    state.RACE: "race",
    state.UNWRITTEN: "unwritten shared",
}
_SPACE_NAMES = {SHARED: "shared", LOCAL: "local", CONST: "constant", PARAM: "parameter"}


def source_name(symbol: str) -> str:
    """A variable's own name, which ends the mangled name that C++ gives it."""
    if symbol.startswith("_Z"):
        for length in re.finditer(r"(?=([1-9]\d*))", symbol):
            name = symbol[length.end(1) :]
            size = int(length[1])
            if len(name) >= size and not name[0].isdigit() and re.fullmatch(r"E?(_+\d+_?)?", name[size:]):
                return name[:size]
    return symbol


class Events:
    def __init__(self, listing: Listing, layout: VariableLayout, regions: dict[int, GlobalBuffer]) -> None:
        self.listing, self.layout, self.regions = listing, layout, regions
        self.faults: list[Fault] = []
        self.printed: list[str] = []
        self.error: BaseException | None = None

    def outcome(self, machine: LaunchState) -> LaunchResult:
        if self.error:
            raise self.error
        return LaunchResult(tuple(self.faults), machine.steps, "".join(self.printed))

    def handle(self, event: int, thread_address: int, first: int, second: int, third: int) -> int:
        """Called from native code, which an exception cannot pass through."""
        try:
            thread = Thread(thread_address)
            if event in _KINDS:
                self.faults.append(self._fault(event, thread, first, second, third))
            elif event == state.PRINTED:
                text, count = format_values(first, second, lambda at, size: self._read(thread, at, size))
                self.printed.append(text)
                return count
            else:
                self.error = self._ending(event, thread, first, second)
        except BaseException as error:
            self.error = error
        return 0

    def _ending(self, event: int, thread: Thread, first: int, second: int) -> Exception:
        if event == state.OUT_OF_MEMORY:
            return MemoryError("There is not enough memory to emulate a block.")
        if event in (state.TRAPPED, state.ASSERTED, state.OUT_OF_STEPS):
            instruction = self.listing.sites[first]
        else:
            instruction = self.listing.resumes[thread.resume - 1]
        who, where = _who(thread), instruction.location
        what = f"`{instruction.opcode}` at {where}"
        # A stray access is often the cause, and the exception is all that the caller gets.
        earlier = f" Before that: {self.faults[0].message}" if self.faults else ""
        if event == state.OUT_OF_STEPS:
            return Hang(f"After {thread.machine.max_steps:,} steps, {who} is still in the loop at {where}.{earlier}")
        if event == state.DEADLOCKED:
            return Hang(f"Deadlock: {who} waits at {what} for threads that wait elsewhere.{earlier}")
        if event == state.ASSERTED:
            text = self._read(thread, second, _MAX_STRING).partition(b"\0")[0].decode(errors="replace")
            return Trap(f"Assertion `{text}` failed at {where}, in {who}.{earlier}")
        if event == state.NOT_IN_MASK:
            return Trap(f"The mask {first:#010x} of {what} leaves out {who}, which runs it.{earlier}")
        if event == state.LANES_MISSING:
            return Trap(f"{what} needs all 32 lanes, but the warp of {who} has only {first:#010x}.{earlier}")
        return Trap(f"The kernel trapped on {what}, in {who}.{earlier}")

    def _fault(self, event: int, thread: Thread, access: int, address: int, rival: int) -> Fault:
        instruction = self.listing.sites[access >> state.SITE_SHIFT]
        size = access & state.SIZE_MASK
        is_atomic = access & state.READS and access & state.WRITES and not access & state.ASYNC
        verb = "atomic update" if is_atomic else "write" if access & state.WRITES else "read"
        target = self._describe(thread, access >> state.SPACE_SHIFT & 7, address % (1 << 64))
        if event == state.RACE:
            problem = self._race(thread, rival)
            if rival & shared_races.OTHER_BLOCK and verb == "read":
                problem += ", which needs __threadfence() and __syncthreads() before that block's atomic or flag"
        else:
            problem = {
                state.OUT_OF_BOUNDS: "is out of bounds",
                state.MISALIGNED: f"is not aligned to {size} bytes",
                state.UNWRITTEN: "finds memory that no thread of the block has written",
            }[event]
        message = (
            f"{'An' if is_atomic else 'A'} {verb} of {size} byte{'s' * (size > 1)} at {target} {problem}: "
            f"{_who(thread)}, {_instruction(instruction)}."
        )
        return Fault(_KINDS[event], message, instruction.location.source)

    def _race(self, thread: Thread, stamp: int) -> str:
        other = self.listing.sites[stamp >> shared_races.STAMP_SITE_SHIFT & (state.MAX_SITES - 1)]
        machine, index = thread.machine, stamp & shared_races.THREAD_MASK
        rows, x = divmod(index, machine.block_x)
        who = f"thread ({x}, {rows % machine.block_y}, {rows // machine.block_y})"
        if stamp & shared_races.OTHER_BLOCK:
            return f"races with the write by {who} of another block ({_instruction(other)})"
        if stamp & shared_races.IN_FLIGHT:
            return f"races with the copy by {who} ({_instruction(other)}), which has not been waited for"
        verb = "read" if other.name in ("ld", "ldmatrix") or "load" in other.modifiers else "write"
        return f"races with the {verb} by {who} ({_instruction(other)}), with no barrier between them"

    def _describe(self, thread: Thread, space: int, address: int) -> str:
        if space == GLOBAL:
            region = address >> addresses.REGION_BITS
            if buffer := self.regions.get(region):
                offset = address - addresses.region_start(region)
                return f"offset {offset} of `{source_name(buffer.name)}` ({buffer.memory.nbytes} bytes)"
            return f"address {address:#x} ({'a null pointer' if address < 1 << 32 else 'in no buffer'})"
        number = address >> addresses.SEGMENT_BITS
        variable = self.layout.segments[number] if number < len(self.layout.segments) else None
        if variable is None or self.layout.space_of(variable) != space:
            return f"{_SPACE_NAMES[space]} address {address:#x} (in no variable)"
        offset = address - addresses.segment_start(number)
        if variable is DYNAMIC_SHARED:
            return f"offset {offset} of dynamic shared memory ({thread.machine.dynamic_bytes} bytes)"
        name = (
            "the thread's local memory" if space == LOCAL else f"{_SPACE_NAMES[space]} `{source_name(variable.name)}`"
        )
        return f"offset {offset} of {name} ({variable.size} bytes)"

    def _read(self, thread: Thread, address: int, size: int) -> bytes:
        """Up to `size` bytes at a generic address; fewer where the object ends."""
        space, low = divmod(address, 1 << 32)
        region, number = address >> addresses.REGION_BITS, low >> addresses.SEGMENT_BITS
        if region in self.regions:
            offset = address - addresses.region_start(region)
            return self.regions[region].memory[offset : offset + size].tobytes() if offset >= 0 else b""
        if space not in SPACES.values() or number >= thread.machine.segment_count:
            return b""
        segment = state.Segment(thread.machine.segments.address + number * size_of(state.Segment))
        offset = low - segment.start
        if segment.space != space or not 0 <= offset < segment.size:
            return b""
        bases = {SHARED: thread.block.shared, LOCAL: thread.address, CONST: 0, PARAM: thread.machine.arguments}
        return ctypes.string_at(bases[space] + segment.offset + offset, min(size, segment.size - offset))


def _who(thread: Thread) -> str:
    block = thread.block
    return f"thread ({thread.x}, {thread.y}, {thread.z}) of block ({block.x}, {block.y}, {block.z})"


def _instruction(instruction: Instruction) -> str:
    return f"`{instruction.opcode}` at {instruction.location}"
