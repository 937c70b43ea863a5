"""Runs gate 1's cases in this process, with a NumPy function standing in for the kernel."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from contract.cases.inputs import InputMaker
from contract.gates.checks import CHECKS
from contract.gates.findings import Evidence, Violation
from contract.gates.resolution import resolutions
from contract.memo import Memo
from contract.spec.load import load_contract
from tests.support import write_project

from .tools import store

GATE_1 = ("bound", "exact", "extremes", "nonfinite")
HEADER = "import numpy as np\nfrom contract import *\n"


def kernel_of(folder, body, arguments="x", role="reference", **fields):
    """With a reference or a rule of this body. By default `x` and `y` are f32[rows, n]."""
    entry = {"reference": None, role: "formula.py:f", "inputs": {"x": "f32[rows, n]"}}
    entry |= {"launch": {"entry": "scale", "grid": 1, "block": 1}} | fields
    text = f"{HEADER}def f({arguments}):\n" + "".join(f"    {line}\n" for line in body.splitlines())
    write_project(folder, {"k": entry}, files={"formula.py": text})
    return load_contract(folder / "contract.yaml").sets["demo"].kernels["k"]


class StandIn:
    """As much of a Harness as gate 1 uses. The function gets fp32 or int64 arrays."""

    def __init__(self, kernel, function, case, state, arch, seen):
        self.kernel, self.function, self.case, self.state = kernel, function, case, state
        self.device, self.seen, self.launches, self.evidence = SimpleNamespace(arch=arch), seen, [], Evidence()

    def inputs(self, case=None):
        return self.state.maker.make(self.kernel, case or self.case)

    def run(self, inputs):
        arrays = [t.decode() if t.format.is_integer else t.decode().astype(np.float32) for t in inputs.tensors.values()]
        results = self.function(*arrays)
        pairs = zip(self.kernel.outputs.items(), results if isinstance(results, tuple) else [results], strict=True)
        return {
            name: tensor.format.encode(values) if tensor.format.is_integer else store(tensor.type, values)
            for (name, tensor), values in pairs
        }

    def fingerprint_of(self, outputs):
        return str(hash(tuple(part.tobytes() for output in outputs.values() for part in output.parts.values())))


@dataclass
class Tried:
    failures: dict = field(default_factory=dict)
    """The first message for each pattern."""
    evidence: list = field(default_factory=list)
    remarks: set = field(default_factory=set)

    @property
    def resolutions(self):
        assert not self.failures
        return resolutions(self.evidence)

    @property
    def checked(self):
        return {name for each in self.evidence for name in each.checked}


def try_cases(kernel, function, checks=GATE_1, patterns=None, seed=0, arch="sm_90", seen=()):
    tried, state = Tried(), SimpleNamespace(maker=InputMaker(None), judged=Memo(1000, lambda accepted: 1))
    for check in map(CHECKS.get, checks):
        for case in check.cases(kernel, seed):
            if patterns is None or case.pattern in patterns:
                harness = StandIn(kernel, function, case, state, arch, list(seen))
                try:
                    with np.errstate(all="ignore"):
                        check.examine(harness)
                except Violation as violation:
                    tried.failures.setdefault(case.pattern, str(violation))
                tried.evidence.append(harness.evidence)
                tried.remarks |= harness.evidence.allowances
    return tried
