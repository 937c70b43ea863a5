"""Loads, stores, address conversion, cp.async, and atomics, which need no lock as threads run one at a time."""

from collections.abc import Callable

from ..addresses import GLOBAL, RANK_SHIFT, SHARED, generic_base
from ..codegen.operation import (
    Operation,
    address_of,
    describe,
    pointer_to,
    safe_pointer,
    space_of_access,
    stage,
    state_space,
    storage_type,
)
from ..llvm.ir import BOOL, S64, U32, U64, Type, Value, interleave
from ..llvm.native import routine
from ..ptx.syntax import TYPE_BITS, Negated, Operand, Register
from ..runtime import warp_memory
from ..runtime.async_copies import issue_copies, wait_for_copies
from ..runtime.clocks import acquire, fence_proxy, publish
from ..runtime.global_races import check_read, check_reads, note_signal, note_write, watch_update
from ..runtime.state import ALL_LANES, LANES, READS, STRONG, WRITES, LaunchState, Warp
from .floats import Arithmetic, extreme_of
from .table import FLOATS, instruction

SCOPES = ("cta", "cluster", "gpu", "sys")
_CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "L1::no_allocate", "L2::64B", "L2::128B", "L2::256B"),
    *(f"L{level}::evict_{rule}" for level in (1, 2) for rule in ("normal", "unchanged", "first", "last")),
)


def ordering(op: Operation) -> str:
    """Takes the modifiers that concern caches and ordering. Threads run one at a time, so only races depend on them."""
    op.ignore(_CACHE_HINTS + SCOPES)
    if op.flag("L2::cache_hint"):
        op.operands = op.operands[:-1]
    return op.option(("volatile", "relaxed", "acquire", "release", "acq_rel"))


def before_access(op: Operation, order: str) -> None:
    if order in ("release", "acq_rel"):
        op.function.call(publish)


def after_strong_read(op: Operation) -> None:
    if op.function.kernel.has_fences:
        op.function.call(acquire)


def _may_hand_over(op: Operation, space: int | None) -> bool:
    return op.function.kernel.awaits_blocks and space in (None, GLOBAL)


def before_strong_write(op: Operation, address: Operand, space: int | None) -> None:
    if _may_hand_over(op, space):
        op.function.call(note_signal, address_of(op, address, space))


def vector_length(op: Operation, operand: int, type: Type) -> int:
    count = int(op.option(("v2", "v4", "v8"), "v1")[1])
    most = 32 if op.name in ("ld", "st") and not any("shared" in word for word in op.instruction.modifiers) else 16
    if count != len(op.items(operand)) or count * type.bits > 8 * most or type == BOOL:
        raise op.instruction.unsupported(f"its vector has the wrong length, or more than {most} bytes")
    return count


def _suits_warp(op: Operation, operand: Operand, space: int | None, size: int, flags: int) -> bool:
    return not op.function.by_thread and safe_pointer(op, operand, space, size, flags) is None


def _by_warp(op: Operation, operand: Operand, space: int | None, size: int, stored: Value | None = None) -> Value:
    """Makes a store, or else a load. Returns where the lanes' data is, one after another."""
    function, code, is_load = op.function, op.code, stored is None
    addresses, access = address_of(op, operand, space), describe(op, space, size, READS if is_load else WRITES)
    data, done = code.variable(S64), code.label()

    def use(pointer: Value) -> None:
        code.store(pointer, data)
        if stored is not None:
            code.store(stored, pointer)

    if space in (None, GLOBAL):
        first = addresses.lane(0)
        with code.when(
            function.lanes.eq(ALL_LANES) & (addresses - function.lane_number() * size ^ first).reduce("or").eq(0)
        ):
            pointer = function.call_for_warp(routine(warp_memory.locate_run), access, first)
            with code.when(pointer.ne(0)):
                use(pointer)
                code.jump(done)
        addresses = address_of(op, operand, space)  # again, so that they need not be kept over the call
    use(function.field(LaunchState, "data"))
    if space == SHARED:
        code.store(addresses.to(U32), function.field(LaunchState, "shared_addresses"))
        mover = warp_memory.load_shared_lanes if is_load else warp_memory.store_shared_lanes
    else:
        code.store(addresses, function.field(LaunchState, "addresses"))
        mover = warp_memory.load_lanes if is_load else warp_memory.store_lanes
    function.call_for_warp(routine(mover, size=size), access)
    code.begin(done)
    return code.load(S64, data)


@instruction("ld", "ldu")
def load(op: Operation) -> None:
    order, space, type = ordering(op), state_space(op), op.type()
    count, size = vector_length(op, 0, type), type.bits // 8
    space = space_of_access(op, op.operands[1], space)
    is_watched = _may_hand_over(op, space) and not order and "nc" not in op.instruction.modifiers
    if not order and _suits_warp(op, op.operands[1], space, count * size, READS):
        if is_watched:
            op.code.store(address_of(op, op.operands[1], space), op.function.field(LaunchState, "addresses"))
            op.function.call_for_warp(routine(check_reads), describe(op, space, count * size, READS))
        data = _by_warp(op, op.operands[1], space, count * size)
        op.result(*op.code.load(type.times(count * LANES), data).deinterleave(count))
        return
    pointer = pointer_to(op, op.operands[1], space, count * size, READS | (STRONG if order else 0))
    if is_watched:
        op.function.call(check_read, address_of(op, op.operands[1], space), describe(op, space, count * size, READS))
    op.result(*(op.code.load(type, pointer, index * size) for index in range(count)))
    if order:
        after_strong_read(op)


@instruction("st")
def store(op: Operation) -> None:
    order, space, type = ordering(op), state_space(op), op.type()
    count, size = vector_length(op, 1, type), type.bits // 8
    values = [op.read(item, type) for item in op.items(1)]
    space = space_of_access(op, op.operands[0], space)
    is_update = space in (None, GLOBAL) and not order and op.function.signature.is_update
    if not (order or is_update or _may_hand_over(op, space)) and _suits_warp(
        op, op.operands[0], space, count * size, WRITES
    ):
        _by_warp(op, op.operands[0], space, count * size, interleave(values))
        return
    staged = values[: 16 // size]  # races are looked for in the first half of a 256-bit store
    before_access(op, order)
    pointer = pointer_to(op, op.operands[0], space, count * size, WRITES | (STRONG if order else 0), staged)
    if is_update:
        stage(op, staged)
        address, access = address_of(op, op.operands[0], space), describe(op, space, len(staged) * size, WRITES)
        op.function.call(watch_update, address, pointer, access, int(op.function.kernel.has_fences))
    if order:
        before_strong_write(op, op.operands[0], space)
    elif _may_hand_over(op, space):
        stage(op, staged)
        address, access = address_of(op, op.operands[0], space), describe(op, space, len(staged) * size, WRITES)
        op.function.call(note_write, address, pointer, access)
    for index, value in enumerate(values):
        op.code.store(value, pointer, index * size)


@instruction("membar", "fence")
def fence(op: Operation) -> None:
    op.ignore(
        (
            "gl",
            "sc",
            "acq_rel",
            "acquire",
            "release",
            "sync_restrict::shared::cta",
            "sync_restrict::shared::cluster",
            *SCOPES,
        )
    )
    op.function.call(publish)


@instruction("membar", "fence", having=("proxy", "mbarrier_init"))
def fence_between_proxies(op: Operation) -> None:
    """Only the fence between ordinary writes to shared memory and the engines that read them is checked."""
    is_async = op.option(("async", "async::generic")) and not op.flag("global")
    op.ignore(("proxy", "mbarrier_init", "alias", "tensormap::generic", "acquire", "release", *SCOPES))
    op.ignore([word for word in op.modifiers if "shared::" in word])
    if is_async and op.function.kernel.is_async:
        op.function.call(fence_proxy)


@instruction("prefetch", "prefetchu")
def prefetch(op: Operation) -> None:
    """Has no effect on results, and may name any address."""
    op.ignore(("global", "local", "param", "const", "tensormap", "L1", "L2", *_CACHE_HINTS))


@instruction("createpolicy")
def create_cache_policy(op: Operation) -> None:
    """The policy is opaque, and only ever a hint."""
    op.ignore(("fractional", "range", "global", "b64", *_CACHE_HINTS))
    op.result(op.code.constant(U64, 0))


def _named_space(op: Operation) -> int:
    space = state_space(op)
    if space is None:
        raise op.instruction.unsupported("it names no known state space")
    return space


@instruction("cvta")
def convert_address(op: Operation) -> None:
    to_space, space = op.flag("to"), _named_space(op)
    (address,) = op.sources(op.type(("u64",)))
    if space == GLOBAL:
        op.result(address)
    else:
        op.result(address - generic_base(space) if to_space else address + generic_base(space))


@instruction("isspacep")
def is_in_space(op: Operation) -> None:
    space = _named_space(op)
    (address,) = op.sources(U64)
    if space == SHARED and op.function.kernel.is_compact and "shared::cluster" not in op.instruction.modifiers:
        op.result((address >> RANK_SHIFT).eq((op.function.shared_window() + generic_base(SHARED)) >> RANK_SHIFT))
    else:
        op.result((address >> 32) - 1 >= 4 if space == GLOBAL else (address >> 32).eq(space))


@instruction("cp", having=("ca", "cg"))
def copy_async(op: Operation) -> None:
    ordering(op)
    op.choice(("async",))
    op.function.needs_warp = True
    if (state_space(op), state_space(op)) != (SHARED, GLOBAL):
        raise op.instruction.unsupported("it must copy from global to shared memory")
    (target, source, _, *limit), size = op.operands, op.literal(2)
    if size not in (4, 8, 16):
        raise op.instruction.unsupported("it must copy 4, 8 or 16 bytes")
    used: Value = op.function.in_each_lane(op.code.constant(U32, size))
    for operand in limit:  # either a byte count, or a predicate that means "none"
        is_predicate = isinstance(operand, Negated) or (isinstance(operand, Register) and operand.bits == 1)
        used = op.read(operand, BOOL).select(0, used) if is_predicate else op.read(operand, U32).min(size)
    op.code.store(address_of(op, source, GLOBAL), op.function.field(LaunchState, "addresses"))
    op.code.store(address_of(op, target, SHARED).to(U32), op.function.field(LaunchState, "shared_addresses"))
    op.code.store(used, op.function.field(LaunchState, "data"))
    op.function.call_for_warp(routine(issue_copies, size=size), describe(op, GLOBAL, size, 0))


@instruction("cp")
def commit_or_wait(op: Operation) -> None:
    op.choice(("async",))
    action = op.choice(("commit_group", "wait_group", "wait_all"))
    if action != "wait_group":
        groups = op.function.field(Warp, "copy_groups")
        op.function.store_rows([(op.function.load_row(U32, groups) + 1, groups)])
    if action != "commit_group":
        left = op.read(op.operands[0], U32).lane(0) if action == "wait_group" else 0
        op.function.call_for_warp(routine(wait_for_copies), left)


INTEGER_UPDATES: dict[str, Callable[..., Value]] = {
    "add": lambda old, value: old + value,
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "min": Value.min,
    "max": Value.max,
    "inc": lambda old, limit: (old >= limit).select(0, old + 1),
    "dec": lambda old, limit: (old.eq(0) | (old > limit)).select(limit, old - 1),
    "exch": lambda old, value: value,
    "cas": lambda old, expected, value: old.eq(expected).select(value, old),
}


def _float_update(op: Operation, name: str, in_shared: Value) -> Callable[..., Value]:
    action, math = op.choice(("add", "min", "max")), Arithmetic(name)
    op.flag("noftz")
    if action != "add":
        return lambda old, value: math.encode(extreme_of(math.decode(old), math.decode(value), action == "max"))
    if name == "f32":  # the adder in global memory flushes subnormals
        return lambda old, value: in_shared.select(math.add(old, value), Arithmetic(name, ftz=True).add(old, value))
    if name == "f64":  # and passes on a NaN as it is
        return lambda old, value: in_shared.select(math.add(value, old), _first_nan(value, old, math.add(old, value)))
    return math.add


def _first_nan(first: Value, second: Value, otherwise: Value) -> Value:
    return first.is_nan().select(first, second.is_nan().select(second, otherwise))


@instruction("atom", "red")
def atomic(op: Operation) -> None:
    order, space, name = ordering(op), state_space(op), op.choice(TYPE_BITS)
    if space not in (None, GLOBAL, SHARED):
        raise op.instruction.unsupported("atomics work on global and shared memory")
    type, first = storage_type(name), 2 if op.name == "atom" else 1
    address, count, size = op.operands[first - 1], vector_length(op, first, type), type.bits // 8
    if name in FLOATS:
        window = address_of(op, address, space) >> 32 if space is None else op.code.constant(storage_type("u8"), space)
        update, arity = _float_update(op, name, window.eq(SHARED)), 1
    else:
        action = op.choice(INTEGER_UPDATES)
        update, arity = INTEGER_UPDATES[action], 2 if action == "cas" else 1
    operands = [[op.read(item, type) for item in op.items(first + index)] for index in range(arity)]

    before_access(op, order)
    before_strong_write(op, address, space)
    pointer = pointer_to(op, address, space, count * size, READS | WRITES | STRONG)
    olds = [op.code.load(type, pointer, index * size) for index in range(count)]
    for index, (old, *values) in enumerate(zip(olds, *operands, strict=True)):
        op.code.store(update(old, *values), pointer, index * size)
    if op.name == "atom":
        op.result(*olds)
        after_strong_read(op)
