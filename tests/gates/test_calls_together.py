"""Calls that share one wait for a GPU must be judged as if each had run alone."""

import pytest

from contract.devices.cpu import CpuDevice
from contract.gates.checks import CHECKS
from contract.gates.harness import WorkerState
from contract.gates.jobs import Job, examine
from contract.spec.load import load_contract
from tests.support import SCALE, SCALE_CU, run, write_project

LAUNCHER = """
from contract import Refused

def launch(module, x, w, y, rows, n):
    if rows == {refused}:
        raise Refused("not this many")
    assert rows != {broken}
    module.launch("scale", grid=rows, block=4, args=[x, w, y, n])
"""


class QueueingDevice(CpuDevice):
    """Runs nothing until it is waited for."""

    is_gpu = can_run_ahead = True

    def __init__(self):
        super().__init__()
        self.queue, self.waits = {}, 0

    def launch(self, *launch):
        super().launch(*launch)
        return []  # a GPU sees nothing by itself

    def start_numbered(self, *launch):
        number = max(self.queue, default=0) + 1
        self.queue[number] = launch
        return number

    def end_numbered(self, start_inspection):
        start_inspection()

    def finish_numbered(self, number, launch, *, is_last):
        self.launch(*self.queue.pop(number))
        self.waits += is_last


def project(folder, last_step="", refused=-1, broken=-1):
    source = SCALE_CU.rstrip().removesuffix("}") + last_step + "}"
    files = {"kernel.cu": source, "launch.py": LAUNCHER.format(refused=refused, broken=broken)}
    return write_project(folder, {"k": {"launch": "launch.py:launch"}}, files=files)


def first_case(folder, check, *, is_together):
    kernel = load_contract(folder / "contract.yaml").sets["demo"].kernels["k"]
    device = QueueingDevice()
    device.can_run_ahead = is_together
    case = CHECKS[check].cases(kernel, 0)[0]
    outcome = examine(WorkerState(device, lambda launch, **_: None), kernel, Job(CHECKS[check], case))
    return outcome.status, [(each.check, each.message) for each in outcome.findings], device.waits


AT_17_ROWS = "if (gridDim.x == 17 && row == 16 && threadIdx.x == 0) "
FAULTS = [
    ({}, set()),
    ({"refused": 2}, set()),
    ({"last_step": AT_17_ROWS + "y[row * n] += 1;", "refused": 2}, {"rows"}),
    ({"last_step": AT_17_ROWS + "y[row * n] += 1;", "broken": 31}, {"rows"}),
    ({"broken": 31}, {"rows"}),
    ({"last_step": AT_17_ROWS + "const_cast<float*>(x)[0] = 7;"}, {"inputs"}),
]


@pytest.mark.parametrize(("faults", "failing"), FAULTS)
def test_rows_finds_the_same_with_far_fewer_waits(tmp_path, faults, failing):
    project(tmp_path, **faults)
    status, findings, waits = first_case(tmp_path, "rows", is_together=True)
    assert (status, findings) == first_case(tmp_path, "rows", is_together=False)[:2]
    assert {check for check, _ in findings} == failing
    assert 2 <= waits <= 4


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("y[1ull << 36] = 0;", "rows", "scale (grid (17, 1, 1), block (4, 1, 1)) crashed"),
        ("y[row * n + n] = 0;", "guards", "a write outside `y` (408 bytes)"),
    ],
)
def test_a_fault_among_many_calls_is_blamed_on_its_own(tmp_path, fault, check, words):
    arguments = ("--reproducers", "")
    ran = run(project(tmp_path, AT_17_ROWS + fault), *arguments, checks=["rows", "guards"], backend="cuda")
    assert words in ran.message("k", check), ran


@pytest.mark.gpu
def test_a_large_input_that_an_earlier_call_left_alone_is_still_watched(tmp_path):
    write_project(
        tmp_path,
        {"k": {"served": [{"rows": 20, "n": 1 << 21}], "dims": {}, "launch": SCALE["launch"] | {"block": 1024}}},
        files={"kernel.cu": SCALE_CU.replace("  for", "  if (gridDim.x == 10 && n > 99) *(float*)w = 7;\n  for")},
    )
    ran = run(tmp_path, "--reproducers", "", checks=["rows", "inputs"], backend="cuda")
    assert "the input `w` was written to: its checksum changed" in ran.message("k", "inputs"), ran
