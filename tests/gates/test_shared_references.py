"""Kernels with one formula share its results at a large case, and never get those of other inputs."""

import pytest

from contract.devices.cpu import CpuDevice
from contract.devices.device import HostBuffer
from contract.gates.checks import CHECKS
from contract.gates.harness import WorkerState
from contract.gates.jobs import Job, examine
from contract.spec.load import load_contract
from tests.support import SCALE_CU, write_project

SOURCE = SCALE_CU.replace("x[row * n + i] * w[i];", "x[row * n + i] * FIRST * w[i] * FACTOR;\n  LAST;")
# It spoils its arguments, and whatever it returned before.
REFERENCE = """
results = []

def scale(x, w, times):
    for each in results:
        each[...] = 0
    results.append(x * w * times)
    x[...], w[...] = 0, 0
    return results[-1]
"""


class InPlaceDevice(CpuDevice):
    """As on a GPU, what a kernel writes to a large input stays there."""

    is_gpu = True

    def buffers(self, requests, guard, *, large):
        class InPlace(HostBuffer):
            def change(self):
                change, self.content[:] = super().change(), self.data
                return change

        return [InPlace(each.content, each.size, guard) for each in requests]


def kernel(factor=3, first=1, times=3, last=";", **fields):
    served = [{"rows": 5, "n": 8}]
    return {
        "defines": {"FIRST": first, "FACTOR": factor, "LAST": last},
        "params": {"times": times},
        "served": served,
        **fields,
    }


def failures_in_turn(folder, *fields):
    """The checks that each kernel fails, and how often the reference ran."""
    write_project(folder, {f"k{i}": each for i, each in enumerate(fields)}, files=FILES)
    state, failures = WorkerState(InPlaceDevice(), lambda launch, **_: None), []
    for each in load_contract(folder / "contract.yaml").sets["demo"].kernels.values():
        case = next(case for case in CHECKS["bound"].cases(each, 0) if case.needs_gpu)
        state.clear_for(case, 1)
        failures.append({finding.check for finding in examine(state, each, Job(CHECKS["bound"], case)).findings})
        results = each.reference.load().__globals__["results"]
        results[-1][...] = 0
    return failures, len(results)


FILES = {"kernel.cu": SOURCE, "reference.py": REFERENCE}


@pytest.mark.parametrize(
    ("kernels", "failures", "calls"),
    [
        ([kernel(), kernel(1, first=3), kernel(0), kernel(2)], [set(), set(), {"bound"}, {"bound"}], 1),
        ([kernel(), kernel(5, times=5), kernel(times=5)], [set(), set(), {"bound"}], 2),
        ([kernel(), kernel(inputs={"x": "f32[rows, n] = uniform(1, 2)", "w": "f32[n]"})], [set(), set()], 2),
        (
            [
                kernel(0, last="((float*)x)[row * n + threadIdx.x] = ((float*)x)[row * n + threadIdx.x + 4] = 0"),
                kernel(0),
                kernel(),
            ],
            [{"inputs"}, {"bound"}, set()],
            2,
        ),
    ],
    ids=["same formula", "another param", "other inputs", "spoilt inputs"],
)
def test_results_are_shared_only_where_they_hold(tmp_path, kernels, failures, calls):
    assert failures_in_turn(tmp_path, *kernels) == (failures, calls)
