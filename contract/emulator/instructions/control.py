"""Branches, barriers, traps and the calls that the driver provides."""

from ..addresses import LOCAL
from ..codegen.operation import Operation, pointer_to
from ..codegen.step import Meeting
from ..llvm.ir import BOOL, S64, U8, U32, U64
from ..ptx.flow import branch_targets
from ..runtime import warps
from ..runtime.state import (
    ASSERTED,
    BARRIER,
    BARRIERS,
    OUT_OF_STEPS,
    PAUSE,
    READS,
    TRAPPED,
    WRITES,
    LaunchState,
    print_formatted,
)
from .table import instruction


@instruction("bra")
def branch(op: Operation) -> None:
    op.flag("uni")
    (target,) = branch_targets(op.instruction)
    op.function.jump(target)


@instruction("brx")
def branch_by_index(op: Operation) -> None:
    op.ignore(("idx", "uni"))
    op.function.require_thread()
    index = op.read(op.operands[0], U32)
    for number, target in enumerate(branch_targets(op.instruction)):
        with op.code.when(index.eq(number)):
            op.function.jump(target)
    op.function.halt(TRAPPED)


@instruction("start_block")
def start_block(op: Operation) -> None:
    """Notes that the basic block has been reached, and counts its work."""
    function, code = op.function, op.code
    function.give_way()
    number, steps = (op.read_uniform(operand, S64) for operand in op.operands)
    code.store(code.constant(U8, 1), function.field(LaunchState, "reached"), number)
    fuel = function.field(LaunchState, "fuel") - steps * function.lanes.intrinsic("ctpop").to(S64)
    function.set_field(LaunchState, "fuel", fuel)
    if op.flag("loop"):
        with code.when(fuel < 0, unlikely=True):
            function.halt(OUT_OF_STEPS)


@instruction("ret", "exit")
def exit_thread(op: Operation) -> None:
    op.flag("uni")
    op.function.exit()


@instruction("trap")
def trap(op: Operation) -> None:
    op.function.halt(TRAPPED)


@instruction("assertfail")
def fail_assertion(op: Operation) -> None:
    text = op.code.load(U64, pointer_to(op, op.operands[0], LOCAL, 8, READS))
    op.function.halt(ASSERTED, text)


@instruction("printf")
def print_values(op: Operation) -> None:
    *result, text, values = op.operands
    arguments = (op.code.load(U64, pointer_to(op, slot, LOCAL, 8, READS)) for slot in (text, values))
    count = op.function.call(print_formatted, *arguments)
    for slot in result:
        op.code.store(count.to(U32), pointer_to(op, slot, LOCAL, 4, WRITES))


@instruction("pause", stops=True)
def pause(op: Operation) -> None:
    op.function.stop(Meeting(PAUSE, pairs_with="any"), op.code.constant(U32, 0))


@instruction("nanosleep", "griddepcontrol")
def no_effect(op: Operation) -> None:
    """A sleep in a loop has a pause before it, and launches never overlap."""
    op.ignore(("u32", "launch_dependents", "wait"))


@instruction("bar", "barrier", stops=True)
def barrier(op: Operation) -> None:
    op.ignore(("cta", "aligned"))
    action = op.choice(("sync", "arrive", "red"))
    operands = op.operands[1:-1] if action == "red" else op.operands
    detail = op.read(operands[0], U32) & (BARRIERS - 1)
    if len(operands) > 1:
        detail |= (op.read(operands[1], U32) & 0xFFF) << warps.COUNT_SHIFT
    if action != "red":
        variant = warps.SYNC if action == "sync" else warps.ARRIVE
        op.function.stop(Meeting(BARRIER, variant=variant, pairs_with="any"), detail)
        return
    reduction = op.choice(("popc", "and", "or"))
    op.choice(("u32" if reduction == "popc" else "pred",))
    vote = op.read(op.operands[-1], BOOL)
    op.function.stop(Meeting(BARRIER, variant=warps.REDUCE, pairs_with="any"), detail, [vote])
    votes, voters = op.function.results(0, 1)
    op.result(votes if reduction == "popc" else votes.eq(voters) if reduction == "and" else votes.ne(0))
