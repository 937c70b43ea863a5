"""What `mutate` asks a worker, apart from the checks."""

import math

import numpy as np

from contract.compile.code import Code
from contract.devices.device import Conditions
from contract.gates.harness import Harness
from contract.gates.judging import plain_results
from contract.gates.tasks import Query

USUAL_TESTS = {
    "normalised squared error 5e-4": lambda error, wanted: np.sum(error**2) <= 5e-4 * np.sum(wanted**2),
    "atol 2e-2": lambda error, wanted: np.all(error <= 2e-2),
    "atol = rtol = 1e-2": lambda error, wanted: np.all(error <= 1e-2 + 1e-2 * np.abs(wanted)),
}


def _code(harness: Harness) -> Code:
    return harness.launcher.code()


def _usual_tests(harness: Harness) -> dict[str, bool] | None:
    """The test that people write by hand: one shape, normal values, zeroed outputs, and a fixed tolerance."""
    inputs = harness.inputs(harness.case.but(pattern="plain"))
    outputs = harness.run(inputs, Conditions(fill=0, guard=0))
    pairs = [(outputs[name].decode(), wanted) for name, wanted in plain_results(harness.kernel, inputs).items()]
    if not all(isinstance(wanted, np.ndarray) and math.prod(wanted.shape) == got.size for got, wanted in pairs):
        return None
    with np.errstate(all="ignore"):
        return {name: all(holds(np.abs(a - b), b) for a, b in pairs) for name, holds in USUAL_TESTS.items()}


CODE = Query("code", _code, launches=False)
USUAL_TEST_RESULTS = Query("usual tests", _usual_tests)
