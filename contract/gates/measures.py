"""What a worker can find out about a kernel, apart from the checks. Each leaves its answer in the harness."""

import math

import numpy as np

from contract.cases.case import Case
from contract.cases.inputs import tensor_bytes
from contract.cases.shapes import Shapes
from contract.devices.device import Conditions
from contract.gates.harness import Harness
from contract.gates.identity import telling
from contract.gates.judging import plain_results

MAX_SAVED_INPUT_BYTES = 64 << 20
USUAL_TESTS = {
    "normalised squared error 5e-4": lambda error, wanted: np.sum(error**2) <= 5e-4 * np.sum(wanted**2),
    "atol 2e-2": lambda error, wanted: np.all(error <= 2e-2),
    "atol = rtol = 1e-2": lambda error, wanted: np.all(error <= 1e-2 + 1e-2 * np.abs(wanted)),
}


def digest_cases(shapes: Shapes) -> list[Case]:
    cases = [*shapes.declared, *shapes.options_at_many_rows]
    return [*cases, *(telling(shapes.kernel, case) for case in cases)]


def take_digest(harness: Harness) -> bool:
    inputs = harness.inputs()
    harness.fingerprint = harness.fingerprint_of(harness.run(inputs))
    harness.inputs_fingerprint = harness.fingerprint_of(inputs.tensors)
    return True


def first_case(shapes: Shapes) -> list[Case]:
    return [shapes.first]


def take_code(harness: Harness) -> bool:
    harness.answer = harness.launcher.code()
    return True


def take_inputs(harness: Harness) -> bool:
    tensors = harness.workshop.maker.make(harness.kernel, harness.case).tensors
    harness.workshop.has_large |= harness.case.is_large
    if tensor_bytes(*tensors.values()) <= MAX_SAVED_INPUT_BYTES:
        harness.answer = {name: tensor.to_host() for name, tensor in tensors.items()}
    return True


def usual_case(shapes: Shapes) -> list[Case]:
    return [shapes.first.but(pattern="plain")]


def take_usual_tests(harness: Harness) -> bool:
    """The test that people write by hand: one shape, normal values, zeroed outputs, and a fixed tolerance."""
    inputs = harness.inputs()
    outputs = harness.run(inputs, Conditions(fill=0, guard=0))
    pairs = [(outputs[name].decode(), wanted) for name, wanted in plain_results(harness.kernel, inputs).items()]
    if all(isinstance(wanted, np.ndarray) and math.prod(wanted.shape) == got.size for got, wanted in pairs):
        with np.errstate(all="ignore"):
            harness.answer = {
                name: all(holds(np.abs(got - wanted), wanted) for got, wanted in pairs)
                for name, holds in USUAL_TESTS.items()
            }
    return True
