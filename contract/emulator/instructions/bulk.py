"""Bulk copies and reductions (TMA), and the instructions that build a tensor map on the device."""

from ..addresses import GLOBAL, SHARED
from ..codegen.operation import Operation, address_of, checked_pointer, state_space, storage_type
from ..codegen.special_registers import special_register
from ..llvm.ir import S64, U16, U32, U64, Routine, Unit, Value
from ..ptx.syntax import Address, Group, Operand
from ..runtime import bulk_copies
from ..runtime import tensor_maps as maps
from ..runtime.state import READS, WRITES
from .floats import Arithmetic, extreme_of
from .mbarrier import COMPLETES
from .memory import INTEGER_UPDATES, SCOPES
from .table import instruction

_RANKS = [f"{rank}d" for rank in range(1, maps.MAX_RANK + 1)]
_INTEGERS = ("u32", "s32", "u64", "s64")
_REDUCTIONS = {
    "add": (*_INTEGERS, "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), (*_INTEGERS, "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), _INTEGERS),
}
_BIT_TYPES = {"b32": "u32", "b64": "u64"}


@instruction("cp", having=("bulk",))
def copy_in_bulk(op: Operation) -> None:
    op.ignore(("async", "bulk", "tile", COMPLETES, "bulk_group", "noftz", "cta_group::1"))
    if any(word.startswith(("im2col", "tile::")) for word in op.modifiers):
        raise op.instruction.unsupported("only tiled copies are emulated, not im2col, gather or scatter")
    if op.flag("L2::cache_hint"):
        op.operands = op.operands[:-1]
    if op.flag("prefetch"):
        op.ignore(("tensor", "L2", "global", *_RANKS))
    elif op.flag("commit_group"):
        op.function.call(bulk_copies.commit_stores)
    elif op.flag("wait_group"):
        op.flag("read")
        op.function.call(bulk_copies.wait_for_stores, op.read(op.operands[0], S64))
    else:
        _copy(op)


def _copy(op: Operation) -> None:
    function, site = op.function, op.function.site()
    to, source = state_space(op), state_space(op)
    if {to, source} not in ({SHARED, GLOBAL}, {SHARED}):
        raise op.instruction.unsupported("it must copy to or from shared memory")
    is_load = source == GLOBAL
    near, far = op.operands[:2] if is_load else op.operands[1::-1]
    shared, rest = address_of(op, near, SHARED), list(op.operands[2:])
    reducer = op.code.address_of(_reducer(op.choice(_REDUCTIONS))) if op.flag("reduce") else 0
    if op.flag("tensor"):
        rank = _RANKS.index(op.choice(_RANKS)) + 1
        tensor = function.call(bulk_copies.fetch_map, site, _stage_box(op, far, rank), shared, rank, int(not is_load))
    else:
        name = op.option([*maps.ELEMENTS, *_BIT_TYPES], "u8")
        element = maps.ELEMENTS.index(_BIT_TYPES.get(name, name))
        address, size = address_of(op, far, source if is_load else to), op.read(rest.pop(0), U32)
        tensor = function.call(bulk_copies.describe_range, site, address, shared, size, element)
    if is_load:
        ranks = op.read(rest[1], U16) if op.flag("multicast::cluster") else -1
        function.call(bulk_copies.load_box, site, tensor, shared, address_of(op, rest[0], SHARED), ranks)
    elif to == GLOBAL:
        function.call(bulk_copies.store_box, site, tensor, shared, reducer)
    else:
        function.call(bulk_copies.copy_to_block, site, tensor, shared, address_of(op, rest[0], SHARED), reducer)


def _stage_box(op: Operation, operand: Operand, rank: int) -> Value:
    """Puts the coordinates of `[map, {x, y}]` in the exchange, and returns the map's generic address."""
    match operand:
        case Group((tensor, box)) if len(coordinates := box.items if isinstance(box, Group) else (box,)) == rank:
            op.function.put_in_exchange([op.read(each, U32) for each in coordinates])
            return address_of(op, tensor if isinstance(tensor, Address) else Address(tensor, 0), None)
    raise op.instruction.unsupported(f"a tensor map and {rank} coordinates were expected")


def _reducer(action: str) -> Routine:
    """Takes the number of an element type, and 16 bytes of target and source. Returns whether it has that type."""

    def define(unit: Unit) -> None:
        code = unit.function(f"reduce_by_{action}", S64, [S64] * 3, exported=True)
        element, to, source = code.parameters
        for number, name in enumerate(maps.ELEMENTS):
            plain = "f32" if "f32" in name else name
            if plain not in _REDUCTIONS[action]:
                continue
            type = storage_type(plain)
            with code.when(element.eq(number)):
                with code.repeat(bulk_copies.PIECE * 8 // type.bits) as index:
                    old, value = (code.load(type, each, index * (type.bits // 8)) for each in (to, source))
                    code.store(_reduced(action, plain, name.endswith("ftz"), old, value), to, index * (type.bits // 8))
                code.ret(element.like(1))
        code.ret(element.like(0))

    return Routine(f"reduce_by_{action}", define)


def _reduced(action: str, type: str, flushes: bool, old: Value, value: Value) -> Value:
    if type in _INTEGERS:
        return INTEGER_UPDATES[action](old, value)
    math = Arithmetic(type, ftz=flushes)
    if action == "add":
        return math.add(old, value)
    return math.encode(extreme_of(math.decode(old), math.decode(value), action == "max"))


# The word of each field, and how many words lie between its dims.
_FIELDS = {
    "global_address": (maps.ADDRESS, 0),
    "rank": (maps.LAST_DIM, 0),
    "elemtype": (maps.ELEMENT, 0),
    "interleave_layout": (maps.INTERLEAVE, 0),
    "swizzle_mode": (maps.SWIZZLE, 0),
    "fill_mode": (maps.NAN_FILL, 0),
    "global_dim": (maps.SIZES, 1),
    "box_dim": (maps.BOX, 1),
    "element_stride": (maps.STEPS, 1),
    "global_stride": (maps.STRIDES, 2),
}


@instruction("tensormap", having=("replace",))
def replace_field(op: Operation) -> None:
    op.ignore(("replace", "tile", "b1024"))
    field, space, type = op.choice(_FIELDS), state_space(op), op.type(("b32", "b64"))
    word, step = _FIELDS[field]
    address = address_of(op, op.operands[0], space) + 4 * word
    if step:
        address += op.read(op.operands[1], U32).to(U64) * (4 * step)
    value = op.read(op.operands[-1], type) - int(field == "global_dim")
    op.code.store(value, checked_pointer(op, address, space, type.bits // 8, WRITES, [value]))


@instruction("tensormap", having=("cp_fenceproxy",))
def publish_map(op: Operation) -> None:
    """Each lane copies one word."""
    op.ignore(("cp_fenceproxy", "global", "shared::cta", "tensormap::generic", "release", "sync", "aligned", *SCOPES))
    offset = special_register(op.function, "%laneid") * 4
    to, source = address_of(op, op.operands[0], GLOBAL) + offset, address_of(op, op.operands[1], SHARED) + offset
    word = op.code.load(U32, checked_pointer(op, source, SHARED, 4, READS))
    op.code.store(word, checked_pointer(op, to, GLOBAL, 4, WRITES, [word]))
