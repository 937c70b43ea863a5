import shutil

import pytest

from contract.spec.load import load_contract
from tests.launchers.libraries.tools import require
from tests.support import ROOT, run

EXAMPLES = {
    "triton-moe": ["torch", "triton"],
    "torch-attention": ["torch"],
    "torch-grouped-mm": ["torch"],
    "torch-matmul": ["torch"],
    "torch-operators": ["torch"],
    "cupy-softmax": [],
}
# cuDNN's attention fails `repeat` only in some runs, so its verdict varies.
STEADY_KERNELS = {"torch-attention": ["efficient", "flash", "math"]}
WRAP_IN_SOME_VERSIONS = {"rms-norm", "add-rms-norm", "layer-norm"}  # one kernel of PyTorch's; see docs/libraries.md


def copy_of(example, folder):
    require(*EXAMPLES[example])
    return shutil.copytree(ROOT / "examples" / example, folder / example)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_loosens_no_check(example):
    sets = load_contract(ROOT / "examples" / example / "contract.yaml").sets.values()
    kernels = [kernel for each in sets for kernel in each.kernels.values()]
    assert kernels
    assert not any(kernel.waive or kernel.tolerance or kernel.assume for kernel in kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_holds_on_a_gpu(example, tmp_path):
    only = [f"--only={name}" for name in STEADY_KERNELS.get(example, ())]
    ran = run(copy_of(example, tmp_path), *only, backend="cuda")
    failed = {kernel["name"]: checks for kernel in ran.report["kernels"] if (checks := ran.failed(kernel["name"]))}
    assert ran.code == bool(failed), ran
    assert all(name in WRAP_IN_SOME_VERSIONS and checks == {"wide"} for name, checks in failed.items()), ran
    assert "vacuous" not in ran.summary
