"""atom and red. Threads run one at a time, so a load and a store are atomic."""

from collections.abc import Callable

from ..addresses import GLOBAL, SHARED
from ..codegen.access import address_of, pointer_to, state_space
from ..codegen.operation import Operation, storage_type
from ..llvm.ir import Value
from ..ptx.syntax import TYPE_BITS
from ..runtime.state import READS, STRONG, WRITES
from .floats import Arithmetic, extreme_of
from .memory import after_strong_read, before_access, before_strong_write, ordering, vector_length
from .table import FLOATS, instruction

_INTEGER_UPDATES: dict[str, Callable[..., Value]] = {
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
        action = op.choice(_INTEGER_UPDATES)
        update, arity = _INTEGER_UPDATES[action], 2 if action == "cas" else 1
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
