"""Gate 3, `guards`, `inputs` and `written`: the kernel writes all of its outputs, and touches nothing else."""

import numpy as np

from contract.cases.case import Case, Origin, SanitizerTool
from contract.cases.inputs import Inputs
from contract.cases.shapes import Shapes
from contract.devices.device import LARGE_BYTE, NAN_BYTE, Conditions
from contract.devices.failures import Diagnostic
from contract.gates.comparing import describe_pattern, draw_picture, element_in, filled, first_index, require_same
from contract.gates.findings import Violation
from contract.gates.harness import Harness
from contract.gates.jobs import Check, Compares
from contract.numerics.arrays import to_host

MORE_FILLS = (0xDA, 0x00)
"""A large negative number and zero, for `fminf` and for flags."""


def everywhere(shapes: Shapes) -> list[Case]:
    return shapes.everywhere


def guards(harness: Harness) -> bool:
    """Stray accesses are seen in every run. What is left is a read that only shows in the outputs."""
    inputs = harness.inputs()
    first = harness.run(inputs)
    if harness.executor.on_gpu or harness.launcher.lends_arrays:
        if not harness.may_compare:
            harness.seen.append(
                Diagnostic(None, "guards saw only writes, since `repeat` does not hold", explains=False)
            )
        second = harness.run(inputs, Conditions(guard=LARGE_BYTE))
        here = "when the bytes round the buffers change, so something outside a buffer is read"
        require_same(harness, inputs, second, first, here, "before")
    return True


def inputs_cases(shapes: Shapes) -> list[Case]:
    kernel = shapes.kernel
    return shapes.everywhere if kernel.derived or kernel.inputs.keys() - kernel.outputs.keys() else []


def inputs_unchanged(harness: Harness) -> bool:
    """A changed input is seen in every run, so there is only the run to make."""
    harness.run(harness.inputs())
    return True


def written(harness: Harness) -> bool:
    inputs = harness.inputs()
    first = harness.run(inputs)
    fills = (LARGE_BYTE, *(MORE_FILLS if harness.case.origin in (Origin.SHAPE, Origin.CORNER) else ()))
    for fill, run in zip(fills, harness.runs([(inputs, Conditions(fill=fill)) for fill in fills]), strict=True):
        second = run()
        for name, output in second.items():
            for part, bits in output.parts.items():
                if not harness.device.same_bytes(bits, first[name].parts[part]):
                    _require_written(inputs, name, part, to_host(first[name].parts[part]), to_host(bits), fill)
        here = f"when outputs, scratch and shared memory start as {fill:#04x} bytes"
        require_same(harness, inputs, second, first, here, f"when they start as {NAN_BYTE:#04x}")
    return True


def _require_written(inputs: Inputs, name: str, part: str, first: np.ndarray, second: np.ndarray, fill: int) -> None:
    wrong = (first == filled(first, NAN_BYTE)) & (second == filled(second, fill))
    if wrong.any():
        raise Violation(
            f"{element_in(inputs, name, first_index(wrong), part)} is never written, or is a copy of memory "
            f"that is not\n{describe_pattern(wrong, inputs.kernel.outputs[name], inputs)}",
            picture=draw_picture(wrong),
        )


def written_cases(shapes: Shapes) -> list[Case]:
    """Zero rows and empty experts are where a kernel is tempted to return early."""
    kernel, cases = shapes.kernel, list(shapes.everywhere)
    cases += [case.but(routing="skewed") for case in shapes.main if kernel.route]
    return cases + [shapes.with_rows(case, 7).but(pattern="hollow") for case in shapes.main]


GUARDS = Check("guards", 3, everywhere, guards, cost=2, watches=True, sanitizer=SanitizerTool.MEMCHECK)
INPUTS = Check("inputs", 3, inputs_cases, inputs_unchanged, cost=3, watches=True)
WRITTEN = Check("written", 3, written_cases, written, cost=7, compares=Compares.PARTLY)
