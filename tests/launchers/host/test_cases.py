"""Each folder of cases/ is a launcher with a fault from the field, which -DFAULT switches on."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import BACKENDS, needs_nvcc, run

CASES = sorted(Path(__file__).with_name("cases").iterdir())

pytestmark = needs_nvcc


@pytest.mark.long
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_green_when_correct_and_red_when_faulty(tmp_path, case, backend):
    if "arrays: torch" in (case / "contract.yaml").read_text():
        pytest.importorskip("torch")
    folder = shutil.copytree(case, tmp_path / "case")
    expected = json.loads((case / "expect.json").read_text())["checks"]
    assert run(folder, "--set", "correct", backend=backend).code == 0
    faulty = run(folder, "--set", "faulty", backend=backend, checks=expected)
    assert faulty.code == 1
    assert faulty.failed(faulty.report["kernels"][0]["name"]) & set(expected)
