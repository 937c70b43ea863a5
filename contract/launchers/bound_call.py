"""A kernel bound to large buffers, to be queued again and again, with its `setup` apart."""

from dataclasses import replace
from functools import partial
from typing import Any

from contract.devices.cuda.gpu import CudaDevice
from contract.devices.cuda.timing import Step
from contract.devices.device import Conditions
from contract.devices.memory import Memory
from contract.launchers.execution import Executor, Tensors, Values
from contract.launchers.launches import call_launcher, launch_scalars, plan_launches, without_rows
from contract.launchers.libraries import load_library
from contract.launchers.libraries.calling import array_of
from contract.launchers.libraries.results import store_results
from contract.launchers.queued import queued_launches
from contract.spec.functions import Function

Named = list[tuple[str, Step]]


class BoundCall:
    def __init__(self, executor: Executor, device: CudaDevice, values: Values, inputs: Tensors) -> None:
        kernel = executor.kernel
        self._kernel, self._device = kernel, device
        self._memory = Memory(kernel, values, inputs, Conditions(), device, large=True)
        self._returned: Any = None
        self.setup, self.launches = self._of_library(values) if kernel.arrays else self._of_source(executor, values)
        with executor.running(f"the setup of {kernel.name}"):
            self.set_up()
            device.synchronize()
        in_place = kernel.inputs.keys() & kernel.outputs.keys()
        zeroed = {name for name, t in (kernel.scratch | kernel.outputs).items() if t.values.kind == "zeros"}
        self._starts = [
            (buffer.data, buffer.data.copy())
            for name, buffer in self._memory.buffers.items()
            if name.partition(".")[0] in in_place | zeroed and buffer.data.size
        ]

    def set_up(self) -> None:
        for _, step in self.setup:
            step()

    def launch(self) -> None:
        for _, step in self.launches:
            step()

    def reset(self) -> None:
        """Restores the buffers that a call both reads and writes."""
        for data, start in self._starts:
            data.data.copy_from_device_async(start.data, start.size)

    def outputs(self) -> Tensors:
        """What a launcher returns is copied only here: that copy is the checker's work, and is not timed."""
        if self._returned is not None:
            store_results(self._library, self._returned, {name: self._arrays[name] for name in self._kernel.outputs})
        self._device.synchronize()
        return {name: self._memory.output(name) for name in self._kernel.outputs}

    def close(self) -> None:
        """The steps refer back to the call, so its memory would otherwise wait for the garbage collector."""
        self.setup, self.launches = [], []

    def _of_source(self, executor: Executor, values: Values) -> tuple[Named, Named]:
        steps = queued_launches(executor, self._device, values, self._memory.buffers)
        count = len(plan_launches(replace(self._kernel, launch=()), values))
        return steps[:count], steps[count:]

    def _of_library(self, values: Values) -> tuple[Named, Named]:
        kernel, buffers = self._kernel, self._memory.by_tensor()
        launcher = kernel.launch
        assert isinstance(launcher, Function)
        self._library = load_library(kernel, self._device)
        self._arrays = {name: array_of(t, values, buffers, self._library) for name, t in kernel.tensors.items()}
        offered = launch_scalars(kernel, values, "") | self._arrays

        def launch() -> None:
            self._returned = call_launcher(launcher, offered)

        setup = Named()
        if isinstance(kernel.setup, Function):
            setup.append((kernel.setup.name, partial(call_launcher, kernel.setup, without_rows(kernel, offered))))
        return setup, [(launcher.name, launch)]
