"""Special registers such as %tid.x."""

from collections.abc import Callable

from ..llvm.values import S64, Value
from ..ptx.syntax import Instruction
from ..runtime.state import LANES, Block, Machine, Thread
from ..variables import RESERVED_SHARED
from .thread import ThreadCode

_LANE_MASKS: dict[str, Callable[[Value], Value]] = {
    "%lanemask_eq": lambda bit: bit,
    "%lanemask_lt": lambda bit: bit - 1,
    "%lanemask_le": lambda bit: bit + bit - 1,
    "%lanemask_gt": lambda bit: -(bit + bit),
    "%lanemask_ge": lambda bit: -bit,
}
# An ordinary launch has no grid workspace, so a cooperative grid sync traps here as it would on the GPU.
_CONSTANTS = {"%nwarpid": 64, "%envreg1": 0, "%envreg2": 0}
_CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


def special_register(function: ThreadCode, instruction: Instruction, name: str) -> Value:
    code = function.code
    family, _, axis = name.partition(".")
    if axis in ("x", "y", "z"):
        if family == "%tid":
            return function.field(Thread, axis)
        if family == "%ctaid":
            return function.field(Block, axis, function.field(Thread, "block"))
        if family in ("%ntid", "%nctaid"):
            return function.field(Machine, f"{'block' if family == '%ntid' else 'grid'}_{axis}")
    if name == "%laneid":
        return function.field(Thread, "index") & (LANES - 1)
    if name in _LANE_MASKS:
        return _LANE_MASKS[name](code.constant(S64, 1) << special_register(function, instruction, "%laneid"))
    if name == "%dynamic_smem_size":
        return function.field(Machine, "dynamic_bytes")
    if name == "%reserved_smem_offset_1":
        return code.constant(S64, function.layout.address_of(RESERVED_SHARED))
    if name in _CONSTANTS:
        return code.constant(S64, _CONSTANTS[name])
    if name == "%warpid":
        function.listing.inexact.setdefault("%warpid is a hardware slot on the GPU", instruction)
        return function.field(Thread, "index") >> 5
    if name in _CLOCKS:
        function.listing.inexact.setdefault(f"{name} counts steps here", instruction)
        return function.field(Machine, "steps") + function.field(Machine, "max_steps") - code.load(S64, function.fuel)
    kind = "register" if name.startswith("%") else "variable, and function pointers are not supported"
    raise instruction.unsupported(f"`{name}` is not a known {kind}")
