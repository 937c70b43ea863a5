"""Puts what native code reports during a launch into words: faults, traps and hangs."""

import ctypes

from .addresses import REGION_BITS, SHARED
from .codegen.listing import Listing
from .places import Places
from .printing import MAX_STRING, format_values
from .ptx.syntax import Instruction
from .results import Fault, FaultKind, Hang, Stopped, Trap
from .runtime import clocks, state
from .runtime.state import Mbarrier, Thread

_KINDS: dict[int, FaultKind] = {
    state.OUT_OF_BOUNDS: "out of bounds",
    state.MISALIGNED: "misaligned",
    state.RACE: "race",
    state.UNWRITTEN: "unwritten shared",
    state.RACE_OF_BLOCKS: "race",
    state.UNFENCED: "race",
    state.UNFINISHED: "race",
    state.ABSENT_BLOCK: "race",
}
# What follows the instruction in a trap's message, with the event's number in the braces.
_MISUSES = {
    state.BAD_COUNT: "gives an mbarrier the count {}, which must be from 1 to 2^20 - 1",
    state.DESCRIPTORS_DIFFER: "has descriptors that differ between the warps of its warpgroup",
    state.UNALIGNED_COPY: "has an address or a size that is not a multiple of {} bytes, or is too large",
    state.UNALIGNED_BOX: "starts its box at element {} of a row, which is not at a multiple of 16 bytes",
    state.NEGATIVE_BOX: "stores a box at the negative coordinate {}",
    state.MISPLACED_MAP: "needs its tensor map aligned to {} bytes, and __grid_constant__, constant or global",
    state.BAD_MAP: "finds no valid tensor map of {} dims, none of them empty",
    state.BAD_REDUCTION: "cannot reduce elements of its tensor map's type",
}
_LIMITS = {
    state.TOO_MANY_MBARRIERS: "a cluster may have up to {:,} mbarriers",
    state.INTERLEAVED: "interleaved tensor maps are not emulated",
}
_MOST_WAITS = 4


class Events:
    def __init__(self, listing: Listing, places: Places) -> None:
        self.listing, self.places = listing, places
        self.faults: list[Fault] = []
        self.printed: list[str] = []
        self.waits: dict[Instruction, str] = {}
        self.error: BaseException | None = None

    def outcome(self) -> tuple[tuple[Fault, ...], str]:
        """The faults and the printed text, unless an error has ended the launch."""
        if isinstance(self.error, Stopped):
            self.error.faults = tuple(self.faults)
        if self.error:
            raise self.error
        return tuple(dict.fromkeys(self.faults)), "".join(self.printed)

    def handle(self, event: int, thread_address: int, first: int, second: int, third: int) -> int:
        """Called from native code, which an exception cannot pass through."""
        try:
            thread = Thread(thread_address)
            if event == state.UNFINISHED:
                self.faults.append(self._early_use(thread, first, third))
            elif event == state.STUCK:
                self.waits.setdefault(self._waits_at(thread), self._wait_of(thread))
            elif event in _KINDS:
                self.faults.append(self._fault(event, thread, first, second, third))
            elif event == state.PRINTED:
                text, count = format_values(first, second, lambda at, size: self.places.read(thread, at, size))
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
        if event in (state.DEADLOCKED, state.NOT_IN_MASK, state.LANES_MISSING, state.WARPS_MISSING):
            instruction = self._waits_at(thread)
        else:
            instruction = self.listing.sites[first]
        if event in _LIMITS:
            return instruction.unsupported(_LIMITS[event].format(second))
        who, where = _who(thread), instruction.location
        what = _instruction(instruction)
        # A stray access is often the cause, and the exception is all that the caller gets.
        earlier = f" Before that: {self.faults[0].message}" if self.faults else ""
        if event == state.OUT_OF_STEPS:
            return Hang(f"After {thread.machine.max_steps:,} steps, {who} is still in the loop at {where}.{earlier}")
        if event == state.DEADLOCKED and self.waits:
            return Hang(f"Deadlock: {'; '.join(list(self.waits.values())[:_MOST_WAITS])}.{earlier}")
        if event == state.DEADLOCKED:
            return Hang(f"Deadlock: {who} waits at {what} for threads that wait elsewhere.{earlier}")
        if event == state.ASSERTED:
            text = self.places.read(thread, second, MAX_STRING).partition(b"\0")[0].decode(errors="replace")
            return Trap(f"Assertion `{text}` failed at {where}, in {who}.{earlier}")
        if event == state.NOT_IN_MASK:
            return Trap(f"The mask {first:#010x} of {what} leaves out {who}, which runs it.{earlier}")
        if event == state.LANES_MISSING:
            return Trap(f"{what} needs all 32 lanes, but the warp of {who} has only {first:#010x}.{earlier}")
        if event == state.TRAPPED:
            return Trap(f"The kernel trapped on {what}, in {who}.{earlier}")
        return Trap(f"{what} {self._misuse(event, thread, second)}, in {who}.{earlier}")

    def _waits_at(self, thread: Thread) -> Instruction:
        resume = ctypes.c_uint32.from_address(thread.warp.resumes.address + 4 * (thread.index % state.LANES))
        return self.listing.waits[resume.value & ~state.PHASE_MASK]

    def _misuse(self, event: int, thread: Thread, number: int) -> str:
        if event == state.WARPS_MISSING:
            return f"needs a warpgroup of 128 threads, and the block has {thread.machine.thread_count}"
        if event == state.NO_MBARRIER:
            return f"finds no initialised mbarrier at {self.places.describe(thread, SHARED, number)}"
        if event == state.EXTRA_ARRIVAL:
            return f"is one arrival too many for {self._phase(thread, Mbarrier(number))}"
        return _MISUSES[event].format(number)

    def _wait_of(self, thread: Thread) -> str:
        instruction = self._waits_at(thread)
        if instruction.name == "mbarrier":
            awaited = self._phase(thread, Mbarrier(thread.awaited))
        elif instruction.name == "setmaxnreg":
            awaited = "registers that no other warp gives up"
        else:
            awaited = f"{thread.cluster.barrier.pending} threads of its cluster"
        return f"{_who(thread)} waits at {_instruction(instruction)} for {awaited}"

    def _phase(self, thread: Thread, barrier: Mbarrier) -> str:
        size, place = barrier.pending_bytes, self.places.describe(thread, SHARED, barrier.location)
        lacks = [f"lacks {barrier.pending} of its {barrier.expected} arrivals"] * (barrier.pending > 0)
        lacks += [f"expects {size:,} more bytes" if size > 0 else f"has had {-size:,} bytes too many"] * (size != 0)
        return f"phase {barrier.phase} of the mbarrier at {place}, which {' and '.join(lacks)}"

    def _early_use(self, thread: Thread, access: int, product: int) -> Fault:
        use, made_at = self.listing.sites[access >> state.SITE_SHIFT].location, self.listing.sites[product].location
        problem = f"The result of the `wgmma` at {made_at.with_callers} is read before its `wgmma.wait_group`"
        return Fault("race", f"{problem}: {_who(thread)}, at {use.with_callers}.", use.source)

    def _fault(self, event: int, thread: Thread, access: int, address: int, rival: int) -> Fault:
        instruction = self.listing.sites[access >> state.SITE_SHIFT]
        size = access & state.SIZE_MASK
        is_atomic = access & state.READS and access & state.WRITES and not access & state.ASYNC
        verb = "atomic update" if is_atomic else "write" if access & state.WRITES else "read"
        target = self.places.describe(thread, access >> state.SPACE_SHIFT & 7, address % (1 << 64))
        if event == state.RACE:
            problem = self._race(thread, rival)
        elif event == state.RACE_OF_BLOCKS:
            problem = (
                f"races with the write by {_author(thread, rival)} of another block ({_instruction(self._site(rival))})"
            )
            if verb == "read":
                problem += ", which needs __threadfence() and __syncthreads() before that block's atomic or flag"
        elif event == state.UNFENCED:
            write = f"the write by {_author(thread, rival)} ({_instruction(self._site(rival))})"
            problem = f"has no `fence.proxy.async` between it and {write}"
        elif event == state.ABSENT_BLOCK:
            problem = (
                "has no cluster barrier before it, so that block may not have started"
                if rival
                else "comes after that block has exited"
            )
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
        buffer = self.places.regions.get(address >> REGION_BITS)
        return Fault(_KINDS[event], message, instruction.location.source, bool(buffer and buffer.is_sparse))

    def _site(self, stamp: int) -> Instruction:
        return self.listing.sites[stamp >> clocks.STAMP_SITE_SHIFT & (state.MAX_SITES - 1)]

    def _race(self, thread: Thread, stamp: int) -> str:
        other, who = self._site(stamp), _author(thread, stamp)
        if stamp & clocks.ENGINE and clocks.agent_of(stamp) >= clocks.MBARRIERS * thread.machine.cluster_warps:
            return f"races with the copy by {_instruction(other)}, with no wait for its mbarrier's phase between them"
        if stamp & clocks.ENGINE:
            return f"races with the read by {_instruction(other)}, with no wait for it between them"
        if stamp & clocks.IN_FLIGHT:
            return f"races with the copy by {who} ({_instruction(other)}), which has not been waited for"
        verb = "read" if other.name in ("ld", "ldmatrix") or "load" in other.modifiers else "write"
        return f"races with the {verb} by {who} ({_instruction(other)}), with no barrier between them"


def _who(thread: Thread) -> str:
    block = thread.block
    return f"thread ({thread.x}, {thread.y}, {thread.z}) of block ({block.x}, {block.y}, {block.z})"


def _author(thread: Thread, stamp: int) -> str:
    machine = thread.machine
    rank, index = divmod(stamp & clocks.AUTHOR_MASK, machine.warp_count * state.LANES)
    rows, x = divmod(index, machine.block_x)
    where = f" of rank {rank}" if rank != thread.block.rank else ""
    return f"thread ({x}, {rows % machine.block_y}, {rows // machine.block_y}){where}"


def _instruction(instruction: Instruction) -> str:
    """Asynchronous instructions are inline PTX in small functions, whose own line says little."""
    is_wrapped = any(word in instruction.opcode for word in ("mbarrier", "wgmma", "bulk"))
    return f"`{instruction.opcode}` at {instruction.location.with_callers if is_wrapped else instruction.location}"
