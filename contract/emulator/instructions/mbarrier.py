"""mbarriers, the stores and copies that signal one, and the barrier and addresses of a cluster."""

from ..addresses import RANK_SHIFT, SHARED, WINDOW_MASK
from ..codegen.operation import Operation, describe, shared_address, state_space
from ..llvm.ir import BOOL, U32, U64, Value
from ..llvm.native import routine
from ..runtime import mbarriers
from ..runtime.clusters import arrive_in_cluster, wait_for_cluster
from ..runtime.state import READS, WRITES
from .memory import SCOPES, atomic, store
from .table import instruction

COMPLETES = "mbarrier::complete_tx::bytes"
_ORDERS = ("release", "acquire", "relaxed", *SCOPES)


def _barrier(op: Operation, index: int, flags: int = READS) -> tuple[Value, Value]:
    """Its address, and the access."""
    op.ignore(("b64", *_ORDERS))
    space = state_space(op)
    return shared_address(op, op.operands[index], space), describe(op, SHARED, 8, flags, is_remote=space is None)


@instruction("mbarrier", having=("init",))
def init(op: Operation) -> None:
    op.choice(("init",))
    op.function.call(mbarriers.init_mbarrier, *_barrier(op, 0, WRITES), op.read(op.operands[1], U32))


@instruction("mbarrier", having=("inval",))
def invalidate(op: Operation) -> None:
    """The barrier ends when its memory is next written."""
    op.choice(("inval",))
    _barrier(op, 0)


@instruction("mbarrier", having=("arrive", "arrive_drop"))
def arrive(op: Operation) -> None:
    drops, expects = op.choice(("arrive", "arrive_drop")) == "arrive_drop", op.flag("expect_tx")
    op.flag("noComplete")
    first = int(op.instruction.has_result)
    number = op.read(op.operands[first + 1], U32) if len(op.operands) > first + 1 else 1
    count, size = (1, number) if expects else (number, 0)
    token = op.function.call(mbarriers.arrive_at_mbarrier, *_barrier(op, first), count, size, int(drops))
    if first:
        op.result(token)


@instruction("mbarrier", having=("expect_tx", "complete_tx", "pending_count"))
def count_bytes(op: Operation) -> None:
    action = op.choice(("expect_tx", "complete_tx", "pending_count"))
    if action == "pending_count":
        op.choice(("b64",))
        op.result((op.sources(U64)[0] >> mbarriers.PENDING_SHIFT).to(U32))
        return
    size = op.read(op.operands[1], U32).to(U64)
    op.function.call(mbarriers.arrive_at_mbarrier, *_barrier(op, 0), 0, size if action == "expect_tx" else -size, 0)


@instruction("mbarrier", having=("test_wait", "try_wait"), stops=True)
def test(op: Operation) -> None:
    """One that fails waits, and still answers false, so that a kernel which does not ask again is caught."""
    op.choice(("test_wait", "try_wait"))
    parity = op.read(op.operands[2], U32 if op.flag("parity") else U64)
    is_complete = op.function.call(mbarriers.test_phase, *_barrier(op, 1), parity).ne(0)
    before = op.code.block
    with op.code.when(~is_complete):
        op.function.park()
        resumed = op.code.block
    op.result(op.code.merge((op.code.constant(BOOL, 1), before), (op.code.constant(BOOL, 0), resumed)))


@instruction("cp", having=("mbarrier",))
def arrive_after_copies(op: Operation) -> None:
    op.ignore(("async", "mbarrier", "arrive"))
    address, access = _barrier(op, 0)
    op.function.put_in_exchange([address])
    op.function.call_for_warp(routine(mbarriers.arrive_after_copies), access, int(op.flag("noinc")))


@instruction("st", "red", having=(COMPLETES,))
def store_async(op: Operation) -> None:
    op.ignore(("async", COMPLETES))
    *others, mbarrier = op.operands
    space = SHARED if "shared::cluster" in op.modifiers else None
    access = describe(op, SHARED, 8, READS, is_remote=True)
    barrier = op.function.call(mbarriers.start_async_store, shared_address(op, mbarrier, space), access)
    size = len(op.items(1)) * (8 if op.modifiers[-1].endswith("64") else 4)
    op.operands = tuple(others)
    (store if op.name == "st" else atomic)(op)
    op.function.call(mbarriers.end_async_store, barrier, size)


@instruction("barrier", having=("cluster",), stops=True)
def cluster_barrier(op: Operation) -> None:
    op.ignore(("aligned", *_ORDERS))
    if op.choice(("arrive", "wait")) == "arrive":
        op.function.call(arrive_in_cluster)
    else:
        op.function.wait_until(wait_for_cluster)


@instruction("mapa")
def map_to_block(op: Operation) -> None:
    op.flag("shared::cluster")
    type = op.type(("u32", "u64"))
    address, rank = op.sources(type, U32)
    op.result(address & ~(0xFFFFFFFF ^ WINDOW_MASK) | (rank.min(0xFF) << RANK_SHIFT).to(type))


@instruction("getctarank")
def rank_of_address(op: Operation) -> None:
    op.flag("shared::cluster")
    op.result(op.sources(op.type(("u32", "u64")))[0].to(U32) >> RANK_SHIFT)
