"""examples/upstream. Its builds take many minutes, so its run is tested only where its sources were downloaded."""

import pytest
import yaml

from tests.support import ROOT, kernelgate, needs_nvcc

FOLDER = ROOT / "examples" / "upstream"


def test_no_check_is_loosened_and_each_source_has_a_control_in_its_text():
    for each in yaml.safe_load((FOLDER / "contract.yaml").read_text())["sets"].values():
        assert not any(kernel.keys() & {"waive", "tolerance", "assume"} for kernel in each["kernels"].values())
        planted = {control["of"] for control in each["controls"].values() if "replace" in control}
        assert planted == {name for name, kernel in each["kernels"].items() if "source" in kernel}


@needs_nvcc
@pytest.mark.gpu
@pytest.mark.skipif(not (FOLDER / "sources").exists(), reason="run examples/upstream/download.py first")
def test_both_backends_hold_with_the_same_bits(tmp_path):
    run = ["run", "--contract", FOLDER / "contract.yaml"]
    assert kernelgate(tmp_path, *run, "--backend", "cuda", "--json", "gpu.json").code == 0
    on_cpu = kernelgate(tmp_path, *run, "--backend", "cpu", "--baseline", "gpu.json")
    assert on_cpu.code == 0
    assert "8 bit-identical, 0 changed" in on_cpu.stdout
