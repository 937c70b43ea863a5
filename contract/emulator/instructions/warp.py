"""Shuffles, votes and the other instructions in which the lanes of a mask meet."""

from collections.abc import Callable, Sequence
from typing import Any

from ..codegen.operation import Operation
from ..codegen.special_registers import special_register
from ..codegen.step import Meeting
from ..float_formats import SINGLE, narrow
from ..llvm.ir import BOOL, F32, S32, U32, U64, Value, unpack
from ..llvm.native import routine
from ..runtime import collectives
from ..runtime.clocks import sync_lanes
from ..runtime.state import CONVERGED, MASKED
from .table import instruction

_REDUCTIONS = {
    "add": collectives.ADD,
    "and": collectives.AND,
    "or": collectives.OR,
    "xor": collectives.XOR,
    "min": collectives.MIN,
    "max": collectives.MAX,
}
_SIGNED_REDUCTIONS = _REDUCTIONS | {"min": collectives.SIGNED_MIN, "max": collectives.SIGNED_MAX}


def _meet(op: Operation, handler: Callable[..., Any], operands: Sequence[Value] = (), variant: int = 0) -> None:
    """Lanes in different branches meet too, if their opcodes and masks are equal."""
    op.choice(("sync",))
    entry = Meeting(MASKED, routine(handler), variant, pairs_with=op.instruction.opcode)
    op.function.stop(entry, op.read(op.operands[-1], U32), operands)


@instruction("bar", having=("warp",), stops=True)
def sync_warp(op: Operation) -> None:
    op.choice(("warp",))
    _meet(op, sync_lanes)


@instruction("shfl", stops=True)
def shuffle(op: Operation) -> None:
    op.choice(("b32",))
    mode = op.choice(("up", "down", "bfly", "idx"))
    value, distance, bounds, _ = op.sources(U32, S32, S32, U32)
    lane = special_register(op.function, "%laneid").to(S32)
    distance, segment = distance & 31, (bounds >> 8) & 31
    first = lane & segment
    limit = first | (bounds & 31 & ~segment)
    if mode == "idx":
        source = first | (distance & ~segment)
    else:
        source = lane - distance if mode == "up" else lane + distance if mode == "down" else lane ^ distance
    is_inside = source >= limit if mode == "up" else source <= limit
    _meet(op, collectives.shuffle, [value, is_inside.select(source, lane), is_inside])
    received, was_inside = op.function.results(1, 2)
    op.result(received, was_inside.ne(0))


@instruction("vote", stops=True)
def vote(op: Operation) -> None:
    mode = op.choice(("all", "any", "uni", "ballot"))
    op.choice(("b32" if mode == "ballot" else "pred",))
    _meet(op, collectives.ballot, op.sources(BOOL, U32)[:1])
    votes, voters = op.function.results(0, 1)
    op.result(
        {"all": votes.eq(voters), "any": votes.ne(0), "uni": votes.eq(voters) | votes.eq(0), "ballot": votes}[mode]
    )


@instruction("match", stops=True)
def match(op: Operation) -> None:
    mode = op.choice(("any", "all"))
    value, _ = op.sources(op.type(("b32", "b64")), U32)
    _meet(op, collectives.match, unpack(value.to(U64), U32))
    equal, everyone = op.function.results(2, 3)
    if mode == "any":
        op.result(equal)
    else:
        op.result(equal.eq(everyone).select(equal, 0), equal.eq(everyone))


@instruction("redux", stops=True)
def reduce(op: Operation) -> None:
    reductions = _SIGNED_REDUCTIONS if op.choice(("u32", "s32", "b32")) == "s32" else _REDUCTIONS
    _meet(op, collectives.reduce, op.sources(U32, U32)[:1], reductions[op.choice(reductions)])
    op.result(*op.function.results(0))


@instruction("redux", having=("f32",), stops=True)
def reduce_floats(op: Operation) -> None:
    """As integers of the same order. A NaN becomes the one that always wins with .NaN, or else always loses."""
    op.choice(("f32",))
    name, keeps_nan = op.choice(("min", "max")), op.flag("NaN")
    number = op.sources(F32, U32)[0]

    def reordered(bits: Value) -> Value:
        return bits ^ (bits >> 31 & S32.highest)

    key = reordered((abs(number) if op.flag("abs") else number).view(S32))
    nan_key = S32.highest if keeps_nan == (name == "max") else S32.lowest
    _meet(op, collectives.reduce, [number.is_nan().select(nan_key, key)], _SIGNED_REDUCTIONS[name])
    op.result(narrow(reordered(op.function.results(0)[0].signed).view(F32), SINGLE))


@instruction("elect", stops=True)
def elect(op: Operation) -> None:
    _meet(op, collectives.ballot)
    (voters,) = op.function.results(1)
    leader = voters.count_zeros("trailing")
    op.result(leader, leader.eq(special_register(op.function, "%laneid").to(U32)))


@instruction("activemask", stops=True)
def active_mask(op: Operation) -> None:
    op.choice(("b32",))
    entry = Meeting(CONVERGED, routine(collectives.ballot))
    op.function.stop(entry, op.code.constant(U32, -1))
    op.result(*op.function.results(1))
