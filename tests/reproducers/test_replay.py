import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from contract.spec.dump import kernel_fields
from contract.spec.load import load_contract
from tests.support import BACKENDS, ROOT, SCALE_CU, kernelgate, run, write_project

RELEASED = Path(__file__).with_name("version-1.zip")
FILES = {
    "src/kernel.cu": "#include <wrap.h>\n" + SCALE_CU.replace("w[i]", "w[i % WRAP]"),
    "include/wrap.h": "#define WRAP 11",
    "reference.py": "from helper import product as scale",
    "helper.py": "def product(x, w):\n    return x * w",
}
FIELDS = {"source": "src/kernel.cu", "include": "include", "shapes": [{"rows": 50, "n": 300}]}


def failing_project(folder, backend="cpu"):
    ran = run(write_project(folder, {"scale": FIELDS}, files=FILES), checks=["bound"], backend=backend)
    (failure,) = ran.kernel("scale")["failures"]
    return failure


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_failure_is_shrunk_and_replays_without_its_project(tmp_path, backend):
    failure = failing_project(tmp_path / "project", backend)
    assert failure["smallest"].startswith("rows=1, n=12;")
    shutil.copy(tmp_path / "project" / failure["reproducer"], tmp_path / "saved.zip")
    shutil.rmtree(tmp_path / "project")
    ran = kernelgate(tmp_path, "replay", "saved.zip", "--backend", "cpu")
    assert ran.code == 1, ran
    assert "y[0, 11]" in ran.stdout
    assert "0 ...........#" in ran.stdout


VENDORED = "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/vendor')\n"
BY_NAME = "import importlib\nscale = importlib.import_module('beside').product\n"


@pytest.mark.parametrize(
    "reference",
    [VENDORED + "def scale(x, w):\n    from far import product\n    return product(x, w)\n", BY_NAME],
    ids=["on its own path, when called", "by name"],
)
def test_a_reproducer_holds_the_modules_that_a_reference_finds_as_it_runs(tmp_path, reference):
    modules = dict.fromkeys(("vendor/far.py", "beside.py"), FILES["helper.py"])
    project = write_project(
        tmp_path / "project", {"scale": FIELDS}, files=FILES | modules | {"reference.py": reference}
    )
    subprocess.run([sys.executable, ROOT / "run_contract.py", "--backend", "cpu", "--check", "bound"], cwd=project)
    shutil.copy(*project.glob(".kernelgate/*.zip"), tmp_path / "saved.zip")
    shutil.rmtree(project)
    ran = kernelgate(tmp_path, "replay", "saved.zip", "--backend", "cpu")
    assert ran.code == 1, ran
    assert "y[0, 11]" in ran.stdout
    with zipfile.ZipFile(tmp_path / "saved.zip") as archive:
        assert len([name for name in archive.namelist() if name.endswith(".py")]) == 2


def test_a_replay_uses_the_saved_inputs_and_can_try_a_fix(tmp_path):
    saved = failing_project(tmp_path)["reproducer"]
    arguments = ["replay", saved, "--backend", "cpu", "--contract", "contract.yaml"]
    contract = tmp_path / "contract.yaml"
    contract.write_text(contract.read_text().replace("f32[n]", "f32[n] = zeros"))  # made afresh, these would pass
    assert kernelgate(tmp_path, *arguments).code == 1
    (tmp_path / "include/wrap.h").write_text("#define WRAP n")
    assert kernelgate(tmp_path, *arguments).code == 0


def test_a_stored_reproducer_of_version_1_still_replays(tmp_path):
    ran = kernelgate(tmp_path, "replay", RELEASED, "--backend", "cpu")
    assert ran.code == 1, ran
    assert "y[0, 11]" in ran.stdout


def rewritten(tmp_path, name, content):
    with zipfile.ZipFile(RELEASED) as old, zipfile.ZipFile(tmp_path / "changed.zip", "w") as new:
        for member in {*old.namelist(), name}:
            new.writestr(member, content if member == name else old.read(member))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("reproducer.json", '{"version": 2}', "upgrade"),
        ("reproducer.json", "{", "damaged"),
        ("../outside.txt", "", "leads outside"),
        ("inputs/x.npy", "", "holds no input x"),
    ],
)
def test_a_damaged_reproducer_gives_no_verdict(tmp_path, name, content, words):
    rewritten(tmp_path, name, content)
    ran = kernelgate(tmp_path, "replay", "changed.zip", "--backend", "cpu")
    assert ran.code == 2
    assert words in ran.stderr


def test_no_reproducer_is_saved_for_a_pass_or_when_turned_off(tmp_path):
    run(write_project(tmp_path), checks=["bound"])
    run(write_project(tmp_path, {"scale": FIELDS}, files=FILES), "--reproducers", "", checks=["bound"])
    assert not (tmp_path / ".kernelgate").exists()


def test_every_bundled_kernel_is_written_back_as_it_was_read(tmp_path):
    def written(contract):
        return {
            name: {"kernels": {kernel.name: kernel_fields(kernel, str) for kernel in each.kernels.values()}}
            for name, each in contract.sets.items()
        }

    first = load_contract(ROOT / "contract.yaml")
    (tmp_path / "contract.yaml").write_text(yaml.safe_dump({"version": 1, "sets": written(first)}, sort_keys=False))
    second = load_contract(tmp_path / "contract.yaml")
    for name, each in first.sets.items():
        for a, b in zip(each.kernels.values(), second.sets[name].kernels.values(), strict=True):
            same = set(vars(a)) - {"where", "identity", "same_as", "targets", "_stored"}  # the last is made of the rest
            assert {key: vars(a)[key] for key in same} == {key: vars(b)[key] for key in same}
