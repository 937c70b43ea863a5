"""The cases of gate 2 that a contract opts in to: dead rows after the live ones, and other places in memory."""

from dataclasses import replace

import numpy as np

from contract.cases.case import Case
from contract.cases.inputs import Inputs
from contract.cases.shapes import Shapes
from contract.cases.sizes import is_valid
from contract.devices.device import Conditions
from contract.devices.placement import arrangements
from contract.gates.comparing import require_same, rows_of
from contract.gates.harness import Harness
from contract.numerics import Encoded
from contract.spec.tensors import ROWS

PADDED = "with NaN rows past the live count"


def padded_cases(shapes: Shapes) -> list[Case]:
    if not shapes.kernel.live:
        return []
    rows = max(35, 2 * (shapes.kernel.rows.tile or 0) + 3)
    return [shapes.with_rows(case, rows).but(twist=PADDED) for case in [*shapes.main, *shapes.options_at_many_rows]]


def live_rows_keep_their_bits(harness: Harness) -> bool:
    """Outputs without rows are compared too: a dead row must not reach a maximum or a sum over the rows."""
    kernel, case, inputs = harness.kernel, harness.case, harness.inputs()
    counts = {1, kernel.rows.tile or 2, inputs.rows // 2, inputs.rows - 1}
    counts = {n for n in counts if 0 < n < inputs.rows and is_valid(kernel, {**case.dims, ROWS: n}, case.params)}
    for count in sorted(counts):
        live = slice(0, count)
        alone = inputs.take(live)
        for byte in (0xFF, 0x7B):  # NaN, and a huge number for the maximum that would drop a NaN
            padded = harness.run(_with_dead_rows(inputs, count, byte), live=count)
            here = f"when {inputs.rows - count} dead rows of {byte:#x} bytes follow the {count} live ones"
            require_same(
                harness, alone, padded | rows_of(inputs, padded, live), harness.run(alone), here, "without them"
            )
    return bool(counts)


def _with_dead_rows(inputs: Inputs, count: int, byte: int) -> Inputs:
    def killed(encoded: Encoded) -> Encoded:
        parts = {name: bits.copy() for name, bits in encoded.parts.items()}
        for name, part in encoded.format.layout(encoded.shape).items():
            if part.follows_first_axis:
                parts[name].reshape(inputs.rows, -1)[count:].view(np.uint8)[...] = byte
        return replace(encoded, parts=parts, quantum=None)

    floats = [name for name, each in inputs.kernel.inputs.items() if each.has_rows and not each.format.is_integer]
    return inputs.but(**{name: killed(inputs.tensors[name]) for name in floats})


def arranged_cases(shapes: Shapes) -> list[Case]:
    small = [case for case in shapes.everywhere if not case.is_large]
    return [case.but(twist=arrangement) for arrangement in arrangements(shapes.kernel) for case in small]


def same_in_any_arrangement(harness: Harness) -> bool:
    inputs, arrangement = harness.inputs(), harness.case.twist
    usual = harness.run(inputs)
    for schedule in (0, 1):  # an overlap is often safe in one order of the threads only
        got = harness.run(inputs, Conditions(arrangement=arrangement, schedule=schedule))
        require_same(harness, inputs, got, usual, arrangement, "in buffers of their own, dense and aligned")
    return True
