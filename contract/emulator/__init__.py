"""Runs PTX on the CPU with an H100's bits, checking every memory access.

`ptx` parses and flattens a kernel, `instructions` and `codegen` turn it into steps that work on a warp's lanes at
once, `runtime` schedules the warps and checks their accesses, and `llvm` compiles both.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .addresses import address
from .results import Fault, GlobalBuffer, Hang, LaunchResult, Trap, Unsupported

if TYPE_CHECKING:
    from .program import DEFAULT_MAX_STEPS, Program
    from .ptx.uniform import Condition, Role, UniformConditions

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


def __getattr__(name: str) -> Any:
    # Imported on first use: LLVM and the instructions take 0.1 s, and a command that launches nothing needs neither.
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    home = ".program" if name in ("DEFAULT_MAX_STEPS", "Program") else ".ptx.uniform"
    return getattr(importlib.import_module(home, __name__), name)
