"""`subnormals: kept` turns a flush into a failure, and leaves a kernel that keeps them alone."""

import pytest

from tests.support import BACKENDS, ROOT, kernelgate, run, write_project

KEPT, FLUSHING = {"subnormals": "kept"}, {"flags": ["--ftz=true"]}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_flush_fails_only_where_subnormals_are_promised(tmp_path, backend):
    kernels = {"keeps": KEPT, "may-flush": FLUSHING, "flushes": KEPT | FLUSHING}
    ran = run(write_project(tmp_path, kernels), checks=["bound", "extremes"], backend=backend)
    assert [ran.failed(name) for name in kernels] == [set(), set(), {"extremes"}], ran
    (failure,) = ran.kernel("flushes")["failures"]
    assert kernelgate(tmp_path, "replay", failure["reproducer"], "--backend", "cpu").code == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kernel", ["bf16-experts/down-f32-decode", "nvfp4-experts/down-f32-decode"])
def test_tensor_cores_keep_the_promise(tmp_path, kernel, backend):
    for folder in ("kernels", "references", "controls"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    suite = (ROOT / "contract.yaml").read_text()
    field = "        skip: ids\n"
    (tmp_path / "contract.yaml").write_text(suite.replace(field, f"{field}        subnormals: kept\n"))
    ran = run(tmp_path, "--only", kernel, checks=["extremes"], backend=backend)
    assert (ran.code, ran.kernel(kernel)["checks"]["extremes"]) == (0, "pass"), ran


@pytest.mark.parametrize("fields", [{"tolerance": {"ulp": 2}}, {"reference": None, "rule": "reference.py:scale"}])
def test_a_promise_that_nothing_would_check_is_refused(tmp_path, fields):
    ran = run(write_project(tmp_path, {"scale": KEPT | fields}))
    assert ran.code == 2
    assert "nothing would check it" in ran.stderr
