"""%tid, %ctaid, %clock and their like."""

from collections.abc import Callable

from ..llvm.ir import S64, U32, Value
from ..runtime.state import LaunchState, ThreadBlock, Warp
from ..variables import RESERVED_SHARED
from .step import ROW_BYTES, StepCode

_LANE_MASKS: dict[str, Callable[[Value], Value]] = {
    "%lanemask_eq": lambda bit: bit,
    "%lanemask_lt": lambda bit: bit - 1,
    "%lanemask_le": lambda bit: bit + bit - 1,
    "%lanemask_gt": lambda bit: -(bit + bit),
    "%lanemask_ge": lambda bit: -bit,
}
# An ordinary launch has no grid workspace, so a cooperative grid sync traps here as it would on the GPU.
_CONSTANTS = {"%nwarpid": 64, "%envreg1": 0, "%envreg2": 0}
_LAUNCH_FIELDS = {
    "%dynamic_smem_size": "dynamic_bytes",
    "%cluster_nctarank": "cluster_size",
    "%is_explicit_cluster": "has_clusters",
}
_OF_CLUSTERS: dict[str, Callable[[Value, Value, Value], Value]] = {
    "%clusterid": lambda block, grid, cluster: block / cluster,
    "%nclusterid": lambda block, grid, cluster: grid / cluster,
    "%cluster_ctaid": lambda block, grid, cluster: block % cluster,
}
_CLOCKS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")


def special_register(function: StepCode, name: str) -> Value:
    """One that is the same in all lanes is a scalar."""
    code = function.code
    family, _, axis = name.partition(".")
    if axis in ("x", "y", "z"):
        if family == "%tid":
            row = code.offset(function.field(Warp, "coordinates"), "xyz".index(axis) * ROW_BYTES)
            return function.load_row(U32, row).to(S64)
        if family == "%ctaid":
            return function.field(ThreadBlock, axis)
        if family in ("%ntid", "%nctaid"):
            return function.field(LaunchState, f"{'block' if family == '%ntid' else 'grid'}_{axis}")
        if family in _OF_CLUSTERS:
            sizes = (special_register(function, f"{each}.{axis}") for each in ("%ctaid", "%nctaid", "%cluster_nctaid"))
            return _OF_CLUSTERS[family](*sizes)
        if family == "%cluster_nctaid":
            return function.field(LaunchState, f"cluster_{axis}")
    if name in _LAUNCH_FIELDS:
        return function.field(LaunchState, _LAUNCH_FIELDS[name])
    if name == "%cluster_ctarank":
        return function.field(ThreadBlock, "rank")
    if name == "%laneid":
        return function.lane_number()
    if name in _LANE_MASKS:
        lane = function.lane_number()
        return _LANE_MASKS[name](lane.like(1) << lane)
    if name == "%reserved_smem_offset_1":
        return function.address_of(RESERVED_SHARED)
    if name in _CONSTANTS:
        return code.constant(S64, _CONSTANTS[name])
    if name == "%warpid":
        function.inexact.append("%warpid is a hardware slot on the GPU")
        return function.field(Warp, "index")
    if name in _CLOCKS:
        function.inexact.append(f"{name} counts steps here")
        steps, most, fuel = (function.field(LaunchState, each) for each in ("steps", "max_steps", "fuel"))
        return steps + most - fuel
    kind = "register" if name.startswith("%") else "variable, and function pointers are not supported"
    raise function.instruction.unsupported(f"`{name}` is not a known {kind}")
