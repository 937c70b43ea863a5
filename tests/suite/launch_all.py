"""Launches every bundled kernel at its small shapes in one process, for compute-sanitizer to watch."""

from contract.cases.shapes import shapes_of
from contract.devices.cuda.gpu import CudaDevice
from contract.devices.machine import choose_machine
from contract.gates.harness import Harness, WorkerState
from contract.spec.load import load_contract
from tests.support import ROOT

if __name__ == "__main__":
    state = WorkerState(CudaDevice(choose_machine("cuda").arch, is_sanitized=True), lambda launch, **_: None)
    kernels = [
        kernel for each in load_contract(ROOT / "contract.yaml").sets.values() for kernel in each.kernels.values()
    ]
    for kernel in kernels:
        shapes = shapes_of(kernel, 0)
        for case in [shapes.first, shapes.least, shapes.ragged, *shapes.options_at_many_rows]:
            harness = Harness(state, kernel, case)
            harness.run(harness.inputs())
            if kernel.skip:
                harness.run(harness.inputs(), skip=0)
    print(f"launched {len(kernels)} kernels")
