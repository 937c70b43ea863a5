"""Generates the check before each memory access. Global accesses are checked in line, the others in the runtime."""

from collections.abc import Sequence

from ..addresses import GLOBAL, LOCAL, PARAM, REGION_BITS, SHARED, SPACES, generic_base
from ..llvm.ir import PTR, U32, U64, Value
from ..llvm.structs import size_of
from ..ptx.syntax import Address, Operand, PtxVariable, Register
from ..runtime.memory import STAGED_OFFSET, locate, read_shared, write_shared
from ..runtime.state import GENERIC, SITE_SHIFT, SPACE_SHIFT, WRITES, GlobalRegion, LaunchState
from .operation import Operation

_SPACE_MODIFIERS = SPACES | {"shared::cta": SHARED, "param::entry": PARAM, "param::func": LOCAL}


def state_space(op: Operation) -> int | None:
    """None for generic addressing."""
    return _SPACE_MODIFIERS.get(op.option(_SPACE_MODIFIERS))


def describe(op: Operation, space: int | None, size: int, flags: int) -> int:
    """The integer by which the runtime knows an access."""
    where = GENERIC if space is None else space << SPACE_SHIFT
    return op.function.site(op.instruction) << SITE_SHIFT | where | flags | size


def address_of(op: Operation, operand: Operand, space: int | None) -> Value:
    if not isinstance(operand, Address):
        raise op.instruction.unsupported("an address in brackets was expected")
    base = operand.base
    address = op.read(base, U32 if isinstance(base, Register) and base.bits == 32 else U64).to(U64)
    offset = operand.offset
    if space is None and isinstance(base, PtxVariable):
        offset += generic_base(op.function.layout.space_of(base))
    if offset:
        address += offset
    return address if space in (None, GLOBAL) else address & 0xFFFFFFFF


def stage(op: Operation, values: Sequence[Value]) -> None:
    """Shows the race checks what a store is about to write."""
    for index, value in enumerate(values):
        op.code.store(value, op.function.thread, STAGED_OFFSET + index * value.type.bits // 8)


def pointer_to(
    op: Operation, operand: Operand, space: int | None, size: int, flags: int, values: Sequence[Value] = ()
) -> Value:
    """A host pointer that is safe to use. A store passes its `values`."""
    function = op.function
    if isinstance(operand, Address) and isinstance(operand.base, PtxVariable):
        variable = operand.base
        home = function.layout.space_of(variable)
        if space == PARAM:  # ld.param and st.param also reach a call's variables
            space = home
        is_inside = 0 <= operand.offset <= variable.size - size and operand.offset % size == 0
        if is_inside and space == home and (home == LOCAL or (home == PARAM and not flags & WRITES)):
            base = function.thread if home == LOCAL else function.field(LaunchState, "arguments")
            return op.code.offset(base, function.layout.offset_of(variable) + operand.offset)
    return checked_pointer(op, address_of(op, operand, space), space, size, flags, values)


def checked_pointer(
    op: Operation, address: Value, space: int | None, size: int, flags: int, values: Sequence[Value] = ()
) -> Value:
    function, code = op.function, op.code
    access = describe(op, space, size, flags)

    def ask_runtime() -> Value:
        if space in (None, SHARED):
            stage(op, values)
        checker = locate if space != SHARED else write_shared if flags & WRITES else read_shared
        return function.call(checker, address, access).to(PTR)

    if space not in (None, GLOBAL):
        return ask_runtime()
    index = (address >> REGION_BITS) & function.field(LaunchState, "region_mask")
    region = code.offset(function.field(LaunchState, "regions"), index * size_of(GlobalRegion))
    offset = address - function.field(GlobalRegion, "start", region)
    direct = code.offset(function.field(GlobalRegion, "host", region), offset)
    # A rotation sends a misaligned offset out of range, so that one comparison finds both faults.
    shift = size.bit_length() - 1
    element = offset.intrinsic("fshr", offset, shift) if shift else offset
    count = function.field(GlobalRegion, "size", region).unsigned >> shift
    return code.unless(element >= count, direct, ask_runtime)
