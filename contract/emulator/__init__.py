"""Runs PTX on the CPU with an H100's bits, checking every memory access.

`ptx` parses and flattens a kernel, `instructions` and `codegen` turn it into steps that work on a warp's lanes at
once, `runtime` schedules the warps and checks their accesses, and `llvm` compiles both.
"""

from .addresses import address
from .program import DEFAULT_MAX_STEPS, Program
from .ptx.uniform import Condition, Role, UniformConditions
from .results import Fault, GlobalBuffer, Hang, LaunchResult, Trap, Unsupported

__all__ = [
    "DEFAULT_MAX_STEPS",
    "Condition",
    "Fault",
    "GlobalBuffer",
    "Hang",
    "LaunchResult",
    "Program",
    "Role",
    "Trap",
    "UniformConditions",
    "Unsupported",
    "address",
]
