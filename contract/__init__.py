"""Kernelgate: a contract checker for CUDA kernels. These names are for references and launchers."""

import importlib
from typing import TYPE_CHECKING, Any

from contract.errors import Refused

if TYPE_CHECKING:
    from contract.launchers.arguments import Tensor
    from contract.launchers.module import Module
    from contract.numerics import assume, attention, erf, linear_scan, rounded, routed_dot, sigmoid, top_k

__all__ = [
    "Module",
    "Refused",
    "Tensor",
    "assume",
    "attention",
    "erf",
    "linear_scan",
    "rounded",
    "routed_dot",
    "sigmoid",
    "top_k",
]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Imported on first use: pytest loads this package, for its plugin, in every project on the machine.
    if name not in __all__:
        raise AttributeError(f"module 'contract' has no attribute '{name}'")
    home = {"Module": "contract.launchers.module", "Tensor": "contract.launchers.arguments"}.get(
        name, "contract.numerics"
    )
    return getattr(importlib.import_module(home), name)
