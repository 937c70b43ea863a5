"""Compares the bytes of two runs."""

from dataclasses import replace

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.inputs import Inputs
from contract.gates.findings import Violation
from contract.gates.harness import Harness
from contract.gates.wrong_elements import describe_pattern, draw_picture, element_name, first_index
from contract.numerics import Encoded
from contract.numerics.arrays import to_host
from contract.numerics.formats.base import hex_bits
from contract.spec.tensors import buffer_name


def require_same(harness: Harness, inputs: Inputs, got: Tensors, wanted: Tensors, here: str, there: str) -> None:
    """`inputs` are those of `got`. `here` and `there` tell the two runs apart in the message."""
    if not harness.may_compare:
        return
    for name, output in got.items():
        for part, bits in output.parts.items():
            if harness.device.same_bytes(bits, wanted[name].parts[part]):
                continue
            wrong = to_host(bits) != to_host(wanted[name].parts[part])
            index = first_index(wrong)
            raise Violation(
                f"{element_name(buffer_name(name, part), index)} is {shown(output, part, index)} {here}, "
                f"and {shown(wanted[name], part, index)} {there}\n"
                + describe_pattern(wrong, harness.kernel.outputs[name], inputs),
                picture=draw_picture(wrong),
                is_comparison=True,
            )


def shown(output: Encoded, part: str, index: tuple[int, ...]) -> str:
    bits = to_host(output.parts[part][index]).reshape(1)
    if output.format.is_block:
        return hex_bits(bits[0])
    return f"{replace(output, shape=(1,), parts={'': bits}).decode()[0]:.9g} ({hex_bits(bits[0])})"


def require_same_alone(harness: Harness, inputs: Inputs, whole: Tensors, first: int, count: int) -> None:
    """Runs `count` rows by themselves, and compares them with the same rows of the whole run."""
    rows = slice(first, first + count)
    part = inputs.take(rows)
    got = part.rows_of(harness.run(part), slice(0, count))
    here = "when the row runs alone" if count == 1 else f"in a call of {count:,} rows"
    there = f"in a call of {inputs.rows:,} rows" + (f", where row 0 here is row {first:,}" if first else "")
    require_same(harness, part, got, inputs.rows_of(whole, rows), here, there)


def filled(bits: np.ndarray, byte: int) -> np.ndarray:
    return np.full(bits.itemsize, byte, np.uint8).view(bits.dtype)
