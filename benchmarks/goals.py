"""Measures the figures of docs/performance.md, and prints each beside its goal.

    python benchmarks/goals.py [--against CHECKOUT] [NAME ...]

With no names, it measures all that this machine can. `kernels`, `attention`, `case` and `rows` need a GPU and PyTorch.
`gpu-set` and `gpu-sets` need a GPU, and `cpu-set`, `mutants` and `emulator` need neither. Those five also measure the
other checkout, such as one of release 0.1.0. It needs psutil.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import emulator_speed
import kernel_speed
import one_case
import whole_runs
from commands import checkout_parser
from figures import Figure

from contract.devices.machine import choose_machine

WITH_PYTORCH: dict[str, Callable[[], Iterator[Figure]]] = {
    "kernels": kernel_speed.against_grouped_mm,
    "attention": kernel_speed.against_sdpa,
    "case": one_case.against_a_hand_written_test,
    "rows": one_case.ten_times_the_rows,
}
COMPARED: dict[str, Callable[[Path | None], Iterator[Figure]]] = {
    "gpu-set": whole_runs.on_the_gpu,
    "gpu-sets": whole_runs.six_sets_on_the_gpu,
    "cpu-set": whole_runs.on_two_cores,
    "mutants": whole_runs.hundred_mutants,
    "emulator": emulator_speed.three_kernels,
}
ON_A_GPU = {*WITH_PYTORCH, "gpu-set", "gpu-sets"}


def main() -> int:
    parser = checkout_parser(__doc__)
    parser.add_argument("names", nargs="*")
    options, machine = parser.parse_args(), choose_machine("auto")
    names = options.names
    possible = [name for name in (*WITH_PYTORCH, *COMPARED) if machine.backend == "cuda" or name not in ON_A_GPU]
    if impossible := [name for name in names if name not in possible]:
        parser.error(f"cannot measure {', '.join(impossible)} on {machine}; choose from {', '.join(possible)}")
    if len(names) == 1:
        for figure in COMPARED[names[0]](options.against) if names[0] in COMPARED else WITH_PYTORCH[names[0]]():
            print(figure.table_row(), flush=True)
        return 0
    print(f"On {machine}\n\n| measure | goal | measured | |\n| --- | --- | --- | --- |", flush=True)
    # A process for each, so that none finds the GPU held by the last.
    command = [sys.executable, __file__, *["--against", options.against] * bool(options.against)]
    return max(subprocess.run([*command, name]).returncode for name in names or possible)


if __name__ == "__main__":
    sys.exit(main())
