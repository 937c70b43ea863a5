"""The bundled suite is green, and gives the bytes that a Hopper GPU gave.

After a change to the suite's shapes or to the inputs, record the digests again, on an H100 or H200:

    python run_contract.py --backend cuda --json report.json && python -m tests.suite.test_suite report.json
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from contract.spec.check_names import CHECK_NAMES
from contract.spec.load import load_contract
from tests.support import BACKENDS, ROOT, kernelgate, run

RECORDING = Path(__file__).with_name("gpu_digests.json")
SETS = load_contract(ROOT / "contract.yaml").sets


@pytest.mark.long
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SETS)
def test_a_set_is_green_with_the_recorded_bytes(tmp_path, name, backend):
    ran = run(tmp_path, "--set", name, "--jobs", 4 if backend == "cuda" else 1, backend=backend)
    assert ran.code == 0, ran
    for kernel in ran.report["kernels"]:
        assert set(kernel["checks"].values()) <= {"pass", "n/a"}, ran
        assert set(kernel["cases_not_run"]) <= (set() if backend == "cuda" else {"they need a GPU"}), ran
        assert not (kernel["assume"] or kernel["tolerance"] or kernel["cases_refused"])
        assert not kernel["weak"], ran
    assert {control["status"] for control in ran.report["controls"]} <= {"red"}, ran
    if ran.report["environment"]["arch"] == "sm_90":
        recorded = json.loads(RECORDING.read_text())["digests"][name]
        assert {kernel["name"]: kernel["digest"] for kernel in ran.report["kernels"]} == recorded


@pytest.mark.parametrize(
    ("name", "inapplicable"), [("nvfp4-experts", {"chunks"}), ("attention", {"skip"}), ("scan", {"skip", "same_as"})]
)
def test_a_set_has_a_control_for_every_check_that_applies(name, inapplicable):
    assert {control.expect for control in SETS[name].controls.values()} == set(CHECK_NAMES) - inapplicable


def test_list_names_the_checks_that_have_no_control(tmp_path):
    lines = kernelgate(tmp_path, "list", "--set", "nvfp4-experts", "--set", "bf16-experts").stdout.splitlines()
    first, second = (line for line in lines if "no control" in line)
    assert first.endswith("none")
    assert "permute" in second
    assert "exact" not in second


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing_in_the_clean_kernels(tool):
    command = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--error-exitcode",
        "9",
        sys.executable,
        "-m",
        "tests.suite.launch_all",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"launched {sum(len(each.kernels) for each in SETS.values())} kernels" in done.stdout


if __name__ == "__main__":
    report = json.loads(Path(sys.argv[1]).read_text())
    assert (report["backend"], report["seed"], report["exit_code"]) == ("cuda", 0, 0)
    digests = json.loads(RECORDING.read_text())["digests"]  # a report of some sets leaves the others as they are
    for name in dict.fromkeys(kernel["set"] for kernel in report["kernels"]):
        digests[name] = {kernel["name"]: kernel["digest"] for kernel in report["kernels"] if kernel["set"] == name}
    made_on = f"{report['device']}, {report['environment']['compiler']}"
    RECORDING.write_text(json.dumps({"made_on": made_on, "digests": digests}, indent=2) + "\n")
