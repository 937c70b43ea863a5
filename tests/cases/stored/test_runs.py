"""Stored weights in a whole run."""

import numpy as np
import pytest

from tests.cases.stored.tools import normal, save_safetensors
from tests.support import BACKENDS, run, write_project

STORED = {"inputs": {"x": "f32[rows, n]", "w": "f32[n] = my model.safetensors:norm.weight"}}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_fault_that_only_the_stored_weights_reach_is_caught(tmp_path, backend):
    weights = normal(4096)
    weights[5] = 300  # an outlier, as trained norms have
    save_safetensors(tmp_path / "my model.safetensors", {"norm.weight": weights})
    clamped = {"replace": {"* w[i]": "* fminf(w[i], 256.0f)"}, "expect": "bound"}
    kernels = {"stored": STORED | {"served": [{"rows": 600, "n": 4096}]}, "drawn": {}}
    write_project(tmp_path, kernels, {f"clamps-{name}": clamped | {"of": name} for name in kernels})
    ran = run(tmp_path, backend=backend, checks=["bound", "inputs"])
    assert ran.kernel("stored")["status"] == "pass", ran
    assert (ran.control("clamps-stored")["status"], ran.control("clamps-drawn")["status"]) == ("red", "missed")


def test_a_shape_past_the_file_exits_2(tmp_path):
    save_safetensors(tmp_path / "my model.safetensors", {"norm.weight": np.ones(5, np.float32)})
    ran = run(write_project(tmp_path, {"stored": STORED}))
    assert ran.code == 2
    assert "contract.yaml:" in ran.stderr
    assert "`shapes` needs [6], and the file has f32[5]" in " ".join(ran.stderr.split())
