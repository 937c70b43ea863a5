"""A kernel's launches as functions that queue them on the current stream, and wait for nothing."""

from collections.abc import Callable, Mapping
from functools import partial

from contract.devices.cuda.gpu import CudaDevice
from contract.devices.device import Buffer
from contract.launchers.arguments import pack_arguments
from contract.launchers.execution import Executor, Values


def queued_launches(
    executor: Executor, device: CudaDevice, values: Values, buffers: Mapping[str, Buffer]
) -> list[tuple[str, Callable[[], None]]]:
    """Each with its entry's name. Those of `setup` come first."""
    launches = executor.rehearse(values)
    module, steps = executor.module(()), list[tuple[str, Callable[[], None]]]()
    for launch in launches:
        arguments = pack_arguments(launch, module.entries[launch.entry], partial(device.address, buffers))
        device.prepare(module, launch.entry)
        steps.append((launch.entry, partial(device.enqueue, module, launch, arguments)))
    return steps
