"""Which launcher a kernel has."""

from contract.launchers.declared import DeclaredLauncher
from contract.launchers.host.extension import ExtensionLauncher, TorchLauncher, loads_extension
from contract.launchers.host.function import HostLauncher
from contract.launchers.launcher import Launcher
from contract.launchers.libraries.calling import ArrayLauncher, NumpyLauncher
from contract.spec.model import Kernel

_WITHOUT_SOURCE: dict[str, type[Launcher]] = {"numpy": NumpyLauncher, "cupy": ArrayLauncher, "torch": TorchLauncher}


def kind_of(kernel: Kernel) -> type[Launcher]:
    if kernel.arrays is None:
        return HostLauncher if kernel.calls else DeclaredLauncher
    return ExtensionLauncher if kernel.source or loads_extension(kernel) else _WITHOUT_SOURCE[kernel.arrays]
