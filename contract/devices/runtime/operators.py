"""Lets builds that register the same PyTorch operators, such as a kernel and its controls, share a process.

PyTorch refuses an operator twice, so the build that held a namespace is withdrawn, and loaded again when it is needed.
"""

import ctypes
import sys
from collections.abc import Collection
from typing import Any

from contract.compile import pytorch

_RESET = "_ZN5torch7Library5resetEv"

_holders: dict[str, list["Operators"]] = {}
_pinned: dict[str, Any] = {}


class Operators:
    """Those that one build has registered."""

    def __init__(self, companions: Collection["Operators"] = ()) -> None:
        """`companions` are the other builds of the same launcher, which may add to the same namespace."""
        self.libraries: list[int] = []
        """The addresses of its torch::Library objects."""
        self.is_withdrawn = False
        self._companions = companions

    def claim(self, namespace: str) -> None:
        holders = _holders.setdefault(namespace, [])
        others = [each for each in holders if each is not self and each not in self._companions]
        for other in others:
            other._withdraw()
        if self not in holders:
            holders.append(self)

    def _withdraw(self) -> None:
        for namespace, holders in _holders.items():
            if self in holders:
                holders.remove(self)
                _forget(namespace)
        reset = getattr(ctypes.CDLL(str(pytorch.library("torch_cpu"))), _RESET)
        while self.libraries:
            reset(ctypes.c_void_p(self.libraries.pop()))
        self.is_withdrawn = True


def _forget(namespace: str) -> None:
    """Python may still hold an operator. An implementation for an unused backend keeps its entry from being freed."""
    torch: Any = sys.modules["torch"]
    if namespace in ("aten", "prims", "_"):
        return
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith(f"{namespace}::") and name not in _pinned:
            _pinned[name] = torch.library.Library(namespace, "IMPL")
            _pinned[name].impl(name.partition("::")[2], lambda *_: None, "PrivateUse3")
    vars(torch.ops).pop(namespace, None)
