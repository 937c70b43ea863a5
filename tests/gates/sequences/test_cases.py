"""Faults in attention and in a carried state, each beside its correct twin."""

import json
from pathlib import Path

import pytest

from tests.cli.test_tutorial import BLOCK, shows
from tests.support import BACKENDS, ROOT, needs_nvcc, run

FOLDERS = [
    pytest.param(file.parent, id=file.parent.name, marks=[needs_nvcc] * file.parent.name.startswith("host-"))
    for file in sorted(Path(__file__).parent.glob("*/expect.json"))
]
EXAMPLE = ROOT / "examples" / "paged-decode"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("folder", FOLDERS)
def test_the_correct_set_passes_and_the_faulty_one_fails_as_expected(tmp_path, folder, backend):
    """Long contexts are slow on a CPU. There, the guide's test is the one that meets every check."""
    checks = ["exact", "chunks"] if backend == "cpu" else []
    ran = run(
        tmp_path, "--contract", folder / "contract.yaml", "--jobs", 1 if checks else 3, backend=backend, checks=checks
    )
    correct, faulty = (
        next(each for each in ran.report["kernels"] if each["set"] == name) for name in ("correct", "faulty")
    )
    assert correct["status"] == "pass" and "vacuous" not in correct["checks"].values(), ran
    assert ran.failed(f"faulty/{faulty['name']}") & set(json.loads((folder / "expect.json").read_text())["checks"]), ran


@pytest.mark.long
def test_the_guide_gets_its_green_line(tmp_path):
    blocks = {language: text for _, _, language, text in BLOCK.findall((ROOT / "docs" / "attention.md").read_text())}
    assert blocks["yaml"] == (EXAMPLE / "contract.yaml").read_text() and blocks["yaml"].count("\n") <= 25
    assert blocks["python"] == (EXAMPLE / "reference.py").read_text() and blocks["python"].count("\n") <= 5
    ran = run(tmp_path, "--contract", EXAMPLE / "contract.yaml")
    assert ran.code == 0 and shows(blocks["console"].partition("\n")[2], ran.stdout), ran
