"""The machine code of one form, as it is generated. It runs the instruction for some lanes, and jumps to the next step.

Most forms work on all 32 lanes at once, as vectors. One that needs a thread's own record, to call the runtime for it,
loops over the lanes instead. The same translator writes either.

A step may stop half way, for the other lanes or warps to arrive. The lanes then resume at its next phase.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..addresses import RANK_SHIFT
from ..llvm.ir import BOOL, PTR, S64, U32, U64, Routine, Type, Unit, Value
from ..llvm.jit import Cache, compile_routine, compile_step
from ..llvm.native import routine
from ..llvm.structs import fields
from ..ptx.syntax import Instruction, Label, Negated, Operand, PtxVariable, Register
from ..runtime.lanes import meet_at_once
from ..runtime.state import (
    ALL_LANES,
    EXITED,
    LANES,
    MASKED,
    PARKED,
    PHASE_SHIFT,
    SITE_SHIFT,
    VARIANT_ACCESS_SHIFT,
    WHOLE_WARP,
    LaunchState,
    Thread,
    ThreadBlock,
    Warp,
    halt,
)
from ..variables import VariableLayout
from .forms import Form, FormSignature, Parameter, Step, shape_of, with_distinct_leaves
from .listing import StopEntry

ROW_BYTES = 4 * LANES


class NeedsThread(Exception):
    """The instruction cannot work on all lanes at once."""


@dataclass(frozen=True)
class Meeting:
    """Why lanes stop."""

    kind: int
    handler: Routine | None = None
    variant: int = 0
    access: int = 0  # without its site. The handler finds it in the variant
    pairs_with: str = ""  # lanes meet at any stop with the same text, or else only at this one


class StepCode:
    def __init__(
        self, first: Instruction, signature: FormSignature, layout: VariableLayout, cache: Cache | None, by_thread: bool
    ) -> None:
        self.signature, self.kernel, self.by_thread = signature, signature.kernel, by_thread
        self._cache, self._layout = cache, layout
        operands, guard = tuple(map(with_distinct_leaves, first.operands)), with_distinct_leaves(first.guard)
        self.instruction = replace(first, operands=operands, guard=guard)
        self._originals: list[Any] = []
        copies: list[Any] = []
        for original, copy in zip((*first.operands, first.guard), (*operands, guard), strict=True):
            shape_of(original, layout, self._originals)
            shape_of(copy, layout, copies)
        self._places = {id(leaf): place for place, leaf in enumerate(copies)}

        self.code = Unit().function(f"step {first.opcode}", S64, [PTR, PTR, S64, PTR], exported=True)
        self._registers, self._step, self._given, self.warp = self.code.parameters
        self._parameters: list[Parameter] = []
        self._numbers: dict[Hashable, int] = {}
        self.needs_warp = False
        """Set by a translator that cannot be run for one thread."""
        self._phases: list[str] = []
        self._left, self._may_leave = self.code.label(), False
        self.exchange_rows = 0
        self.tables: set[str] = set()
        self.inexact: list[str] = []

    def generate(self, translate: Callable[[], None]) -> Form:
        code, guard = self.code, self.instruction.guard
        self._arrived, self._phase = self._given.to(U32), self._given >> PHASE_SHIFT
        self.lanes = self._arrived
        """The mask of those that run the instruction."""
        if guard is not None:
            self.lanes = self._phase.eq(0).select(self._arrived & self._mask_of(guard), self._arrived)
        self._going_on = code.variable(U32)
        code.store(self._arrived, self._going_on)
        with code.when(self.lanes.ne(0) if guard is not None else code.constant(BOOL, 1)), self._each_lane():
            dispatch, start, end = code.label(), code.label(), code.label()
            code.jump(dispatch)
            code.begin(start)
            self._translate(translate, end)
            code.begin(dispatch)
            if not (self.by_thread or self.needs_warp or self._may_leave):
                self._translate_for_one_lane(translate, end)
            code.switch(self._phase, [start, *self._phases], start)
            code.begin(self._left)
            code.store(code.load(U32, self._going_on) & ~self._current_lanes(), self._going_on)
            code.begin(end)
        going_on = code.load(U32, self._going_on)
        if self._may_leave:
            with code.when(going_on.eq(0)):
                code.ret(code.constant(S64, 0))
        self._continue_at(code.offset(self._step, 8 * (1 + len(self._parameters))), going_on)
        compiled = compile_step(code.unit, code.name, self._cache)
        return Form(compiled, self._parameters, self.exchange_rows, self.tables, self.inexact)

    def _translate(self, translate: Callable[[], None], end: str) -> None:
        """A formula with a rare case is written twice: without that case, and whole."""
        code, whole = self.code, self.code.label()
        is_needed = False

        def start_over() -> None:
            nonlocal is_needed
            is_needed = True
            code.jump(whole)

        code.start_over = None if self.by_thread else start_over
        translate()
        code.jump(end)
        code.start_over = None
        if is_needed:
            code.begin(whole)
            translate()
            code.jump(end)

    def _translate_for_one_lane(self, translate: Callable[[], None], end: str) -> None:
        """Kernels often leave a loop to one thread, and scalars do that several times as fast."""
        with self.code.when((self.lanes & self.lanes - 1).eq(0), unlikely=True):
            self.by_thread, self._lane = True, self.lanes.count_zeros("trailing").to(S64)
            translate()
            self.code.jump(end)
            self.by_thread = False

    @contextmanager
    def _each_lane(self) -> Iterator[None]:
        if not self.by_thread:
            yield
            return
        code, order = self.code, self.field(LaunchState, "lane_order")
        is_alone = (self.lanes & self.lanes - 1).eq(0)
        with code.repeat(is_alone.select(code.constant(S64, 1), LANES)) as position:
            self._lane = is_alone.select(self.lanes.count_zeros("trailing"), code.load(U32, order, position * 4)).to(
                S64
            )
            with code.when((self.lanes & self._current_lanes()).ne(0)):
                yield
                with code.when(self.field(LaunchState, "halted").ne(0), unlikely=True):
                    code.ret(code.constant(S64, 0))

    def _current_lanes(self) -> Value:
        return self.code.constant(U32, 1) << self._lane.to(U32) if self.by_thread else self.lanes

    def _continue_at(self, step: Value, lanes: Value) -> None:
        self.code.tail_call(self.code.load(PTR, step), self._registers, step, lanes.to(S64), self.warp)

    # The numbers that each instruction of the form has for itself

    def parameter(self, name: Hashable, parameter: Parameter) -> Value:
        """Those with the same name are the same."""
        if name not in self._numbers:
            self._parameters.append(parameter)
            self._numbers[name] = len(self._parameters)
        return self.code.load(S64, self._step, 8 * self._numbers[name])

    def number_of(self, leaf: Operand, name: Hashable, find: Callable[[Any, Step], int]) -> Value:
        """`find` gets the part of another instruction's operands that is in this leaf's place."""
        if id(leaf) not in self._places:  # a translator has made it
            return self.parameter(object(), lambda step: find(leaf, step))
        place = self._places[id(leaf)]
        return self.parameter((place, name), lambda step: find(step.leaves[place], step))

    def space_of(self, variable: PtxVariable) -> int:
        return self._layout.space_of(self._originals[self._places[id(variable)]])

    def site(self) -> Value:
        return self.parameter("site", lambda step: step.places.listing.site_of(step.instruction))

    def access(self, description: int) -> Value:
        return self.parameter(description, lambda step: _with_site(description, step))

    def address_of(self, variable: PtxVariable) -> Value:
        """In its own state space."""
        address = self.number_of(variable, "address", lambda each, step: step.places.layout.address_of(each))
        return address + self.shared_window() if self.kernel.is_compact and variable.space == "shared" else address

    # The records of the runtime

    def require_thread(self) -> None:
        if not self.by_thread:
            raise NeedsThread

    @property
    def thread(self) -> Value:
        self.require_thread()
        return self.field(Warp, "threads") + self._lane * self.field(LaunchState, "thread_bytes")

    def _record(self, record: type) -> Value:
        if record is Thread:
            return self.thread
        return self.warp if record is Warp else self.field(Warp, "block" if record is ThreadBlock else "machine")

    def field(self, record: type, name: str) -> Value:
        return self.code.load(S64, self._record(record), fields(record)[name][0])

    def set_field(self, record: type, name: str, value: Value) -> None:
        self.code.store(value, self._record(record), fields(record)[name][0])

    def call(self, function: Callable[..., Any], *arguments: Value | int) -> Value:
        """Calls a function of the runtime for each thread, which is its first argument."""
        return self._call(routine(function), self.thread, *arguments)

    def call_for_warp(self, function: Routine, *arguments: Value | int) -> Value:
        """Calls it once. The warp and the lanes are its first arguments."""
        return self._call(function, self.warp, self._current_lanes(), *arguments)

    def _call(self, function: Routine, *arguments: Value | int) -> Value:
        numbers = [item.to(S64) if isinstance(item, Value) else self.code.constant(S64, item) for item in arguments]
        return self.code.call(function, S64, *numbers)

    def shared_window(self) -> Value:
        """What a compact shared address of this block has in its upper bits."""
        return self.field(ThreadBlock, "rank") << RANK_SHIFT

    # Rows, which hold a value for each lane

    def lane_number(self) -> Value:
        return self._lane if self.by_thread else self.code.counting(S64, LANES)

    def in_each_lane(self, value: Value) -> Value:
        return value.splat(LANES) if value.type.lanes == 1 and not self.by_thread else value

    def load_row(self, type: Type, row: Value) -> Value:
        if type == BOOL:
            mask = self.code.load(U32, row)
            return (mask & self._current_lanes()).ne(0) if self.by_thread else mask.view(BOOL)
        if self.by_thread:
            return self.code.load(type, row, self._lane * (type.bits // 8))
        return self.code.load(type.times(LANES), row)

    def store_rows(self, rows: Sequence[tuple[Value, Value]]) -> None:
        """Each value at its address. The other lanes keep theirs, unless they have exited."""
        code, lanes = self.code, self._current_lanes()
        wide = []
        for given, row in rows:
            value = self.in_each_lane(given)
            if value.type.bits == 1:
                bits = value.select(lanes, 0) if self.by_thread else value.view(U32) & lanes
                code.store(code.load(U32, row) & ~lanes | bits, row)
            elif self.by_thread:
                code.store(value, row, self._lane * (value.type.bits // 8))
            else:
                wide.append((value, row))
        if not wide:
            return
        after = code.label()
        with code.when(lanes.ne(self.field(Warp, "live").to(U32)), unlikely=True):
            is_active = lanes.view(BOOL)
            for value, row in wide:  # LLVM would make a masked store of a plain load, and AMD's are very slow
                code.store(is_active.select(value, code.load(value.type, row, volatile=True)), row)
            code.jump(after)
        for value, row in wide:
            code.store(value, row)
        code.begin(after)

    def _row_of(self, register: Register) -> Value:
        return self.code.offset(
            self._registers, self.number_of(register, "row", lambda each, step: step.places.rows[each])
        )

    def read(self, register: Register) -> Value:
        return self.load_row(Type("u", register.bits), self._row_of(register))

    def write(self, results: Sequence[tuple[Register, Value]]) -> None:
        self.store_rows([(value, self._row_of(register)) for register, value in results])

    def _mask_of(self, guard: Operand) -> Value:
        if isinstance(guard, Negated):
            return ~self._mask_of(guard.predicate)
        if not isinstance(guard, Register) or guard.bits != 1:
            raise self.instruction.unsupported("its guard is not a predicate")
        return self.code.load(U32, self._row_of(guard))

    def put_in_exchange(self, operands: Sequence[Value | None]) -> None:
        self.exchange_rows = max(self.exchange_rows, len(operands))
        exchange = self.field(Warp, "exchange")
        self.store_rows(
            [
                (operand.unsigned.to(U32), self.code.offset(exchange, index * ROW_BYTES))
                for index, operand in enumerate(operands)
                if operand is not None
            ]
        )

    def results(self, *rows: int) -> list[Value]:
        """Of the exchange, after a stop."""
        exchange = self.field(Warp, "exchange")
        return [self.load_row(U32, self.code.offset(exchange, row * ROW_BYTES)) for row in rows]

    # Ways for lanes not to go on to the next step

    def _leave(self, resume: Value) -> None:
        self.store_rows([(resume.to(U32), self.field(Warp, "resumes"))])
        self._may_leave = True
        self.code.jump(self._left)

    def _end_turn(self, key: Value, resume: Value) -> None:
        self.store_rows([(key, self.field(Warp, "keys"))])
        self.set_field(Warp, "running", self.field(Warp, "running") & ~self._current_lanes().to(S64))
        self._leave(resume)

    def jump(self, label: Label) -> None:
        code, target = self.code, self.number_of(label, "offset", lambda each, step: step.places.labels[each])
        if not self.by_thread:
            with code.when(self.lanes.eq(self._arrived)):
                self._continue_at(code.offset(self.field(LaunchState, "code"), target), self.lanes)
        self.set_field(Warp, "next_resume", self.field(Warp, "next_resume").min(target))
        self._leave(target)

    def give_way(self) -> None:
        """To lanes that are at this step or before it, so that those which took another branch catch up and join."""
        offset = self.parameter("offset", lambda step: step.offset)
        with self.code.when(offset >= self.field(Warp, "next_resume"), unlikely=True):
            self._leave(offset)

    def exit(self) -> None:
        self._end_turn(self.code.constant(S64, EXITED), self.code.constant(S64, 0))

    def halt(self, event: int, extra: Value | int = 0) -> None:
        lane = self._lane if self.by_thread else self.lanes.count_zeros("trailing").to(S64)
        thread = self.field(Warp, "threads") + lane * self.field(LaunchState, "thread_bytes")
        self._call(routine(halt), thread, event, self.site(), extra)
        self.code.ret(self.code.constant(S64, 0))

    def stop(self, meeting: Meeting, detail: Value, operands: Sequence[Value | None] = ()) -> None:
        """Puts operands in the exchange and returns to the scheduler. The code that follows runs on resumption."""
        code, handler = self.code, compile_routine(meeting.handler, self._cache) if meeting.handler else None

        def number_of_stop(step: Step) -> int:
            listing = step.places.listing
            listing.waits[step.offset] = step.instruction
            variant = meeting.variant | (meeting.access and _with_site(meeting.access, step) << VARIANT_ACCESS_SHIFT)
            entry = StopEntry(meeting.kind, handler, variant, meeting.pairs_with or step.offset)
            return listing.stops.setdefault(entry, len(listing.stops))

        self.put_in_exchange(operands)
        number, detail = self.parameter(meeting, number_of_stop), self.in_each_lane(detail.unsigned.to(U32))
        self._phases.append(code.label())
        if meeting.kind in (MASKED, WHOLE_WARP) and not self.by_thread:
            with code.when(self.lanes.eq(ALL_LANES) & ~detail.ne(ALL_LANES).any()):
                self.call_for_warp(routine(meet_at_once), number)
                code.jump(self._phases[-1])
        self._end_turn(
            detail.to(U64) | number << 32, self.parameter("offset", lambda step: step.offset) | len(self._phases)
        )
        code.begin(self._phases[-1])

    def park(self) -> None:
        """After a function of the runtime has noted what the thread waits for."""
        self.stop(Meeting(PARKED, pairs_with="any"), self.code.constant(U32, 0))

    def wait_until(self, attempt: Callable[..., bool], *numbers: int) -> None:
        again = self.code.label()
        self.code.begin(again)
        with self.code.when(self.call(attempt, *numbers).eq(0)):
            self.park()
            self.code.jump(again)


def _with_site(description: int, step: Step) -> int:
    return step.places.listing.site_of(step.instruction) << SITE_SHIFT | description
