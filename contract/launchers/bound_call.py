"""A kernel bound to large buffers, to be queued again and again, with its `setup` apart."""

from contract.cases.batch import Tensors
from contract.devices.cuda.gpu import CudaDevice
from contract.devices.device import Conditions
from contract.devices.memory import Memory
from contract.launchers.execution import Executor
from contract.launchers.launcher import Values


class BoundCall:
    def __init__(self, executor: Executor, device: CudaDevice, values: Values, inputs: Tensors) -> None:
        kernel = executor.kernel
        self._kernel, self._device = kernel, device
        self._memory = Memory(kernel, values, inputs, Conditions(), device, large=True)
        self._session = executor.queue(self._memory)
        steps = executor.launcher.bind(self._session, values)
        self.setup, self.launches, self._finish = steps.setup, steps.launches, steps.finish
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
        self._finish()
        self._device.synchronize()
        return {name: self._memory.output(name) for name in self._kernel.outputs}

    def close(self) -> None:
        self._session.close()
