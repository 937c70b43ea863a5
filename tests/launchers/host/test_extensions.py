"""PyTorch extensions: pybind, TORCH_LIBRARY and the stable ABI, called in each way that a contract can."""

import shutil
from pathlib import Path

import pytest

from tests.support import BACKENDS, kernelgate, needs_nvcc, run, write_project

pytest.importorskip("torch")
pytestmark = needs_nvcc
on_both = pytest.mark.parametrize("backend", BACKENDS)

SOURCES = Path(__file__).with_name("sources")
COMMON = {"arrays": "torch", "dims": {"n": {"tile": 4, "max": 64}}}
TOO_MANY = {"of": "operator", "expect": "bound", "replace": {"i += blockDim.x": "i += 5"}}


def extension(launcher, **fields):
    sources = [str(SOURCES / "bindings.cpp"), str(SOURCES / "scale.cu")]
    return COMMON | {"source": sources, "launch": f"{SOURCES}/launchers.py:{launcher}", **fields}


@on_both
@pytest.mark.long
def test_a_kernel_and_its_control_take_turns_at_one_operator(tmp_path, backend):
    kernels = {"operator": extension("by_operator"), "module": extension("by_module", same_as="operator")}
    folder = write_project(tmp_path, kernels, {"steps-too-far": TOO_MANY})
    ran = run(folder, backend=backend, checks=["bound", "same_as", "written"])
    assert ran.code == 0
    assert ran.control("steps-too-far")["status"] == "red"
    assert "PyTorch's own operators" not in ran.stdout


@on_both
def test_pytorch_takes_the_backend_for_a_gpu_and_the_limits_are_still_seen(tmp_path, backend):
    kernels = {"cut": extension("with_torch_around_it"), "whole": extension("by_module")}
    ran = run(write_project(tmp_path, kernels), backend=backend, checks=["bound", "over_cap", "limits"])
    assert {ran.kernel("cut")["checks"][name] for name in ("bound", "over_cap", "limits")} == {"pass"}
    assert ("demo/cut: PyTorch's own operators ran as its CPU code" in ran.stdout) == (backend == "cpu")
    assert "scale_kernel (grid (1, 131077, 1)" in ran.message("whole", "over_cap")


@on_both
def test_an_exception_fails_with_its_message_and_a_hint(tmp_path, backend):
    kernels = {"long": extension("by_module", dims={"n": {"max": 65}}), "mixed": extension("mixes_devices")}
    ran = run(write_project(tmp_path, kernels), backend=backend, checks=["bound"])
    assert "a row has at most 64 values" in ran.message("long", "bound")
    assert "`require`" in ran.message("long", "bound") and "frame #" not in ran.stdout
    assert "same device" in ran.message("mixed", "bound")


def test_a_read_outside_a_tensor_that_the_launcher_made_is_reported(tmp_path):
    kernel = extension("reads_past_a_tensor", dims=None)
    ran = run(write_project(tmp_path, {"scale": kernel}), checks=["guards"])
    assert "a tensor that the launcher allocated" in ran.message("scale", "guards")


@on_both
def test_a_call_takes_and_returns_stable_tensors(tmp_path, backend):
    kernel = COMMON | {
        "source": str(SOURCES / "stable.cu"),
        "outputs": {"y": "f32[rows, n]", "z": "f32[rows, n]"},
        "launch": {"call": "twice", "args": "x, w, None"},
    }
    files = {"reference.py": "def scale(x, w):\n    return x * w, x * w * w\n"}
    ran = run(write_project(tmp_path, {"scale": kernel}, files=files), backend=backend, checks=["bound", "limits"])
    assert ran.code == 0
    assert ran.kernel("scale")["checks"]["limits"] == "pass"


@on_both
def test_a_launcher_loads_its_own_extension(tmp_path, backend):
    def inline(launcher, threads):
        return COMMON | {"source": None, "launch": f"{SOURCES}/launchers.py:{launcher}", "params": {"threads": threads}}

    kernels = {"sound": inline("loads_inline", 4), "too-wide": inline("loads_inline_too", 2048)}
    ran = run(write_project(tmp_path, kernels), backend=backend, checks=["bound", "limits"])
    assert {ran.kernel("sound")["checks"][name] for name in ("bound", "limits")} == {"pass"}
    assert "block x is 2,048" in ran.message("too-wide", "bound")


@on_both
def test_an_installed_package_loads_its_extension_after_asking_for_a_gpu(tmp_path, backend):
    shutil.copytree(SOURCES, tmp_path / "site/package")
    launcher = f"""
    import sys
    sys.path.append({str(tmp_path / "site")!r})
    from package.launchers import loads_inline

    def asks_first(x, w):
        assert x.is_cuda
        return loads_inline(x, w, 4)

    def asks_again(x, w):
        return asks_first(x, w)

    def never_asks(x, w):
        return loads_inline(x, w, 4)

    def only_asks(x, w):
        assert x.is_cuda
        return x * w
    """
    users = ("asks_first", "asks_again", "never_asks")  # the later ones find the extension loaded
    kernels = {name: COMMON | {"source": None, "launch": f"launch.py:{name}"} for name in (*users, "only_asks")}
    ran = run(
        write_project(tmp_path / "project", kernels, files={"launch.py": launcher}), backend=backend, checks=["bound"]
    )
    assert [ran.kernel(name)["checks"]["bound"] for name in users] == ["pass"] * 3
    assert ran.kernel("only_asks")["checks"]["bound"] == ("not run" if backend == "cpu" else "pass")


@pytest.mark.gpu
def test_an_extension_is_timed_and_its_streams_are_checked(tmp_path):
    kernel = extension("by_module", streams=["side", "graph", "concurrent"], served=[{"rows": 512, "n": 64}])
    folder = write_project(tmp_path, {"scale": kernel | {"known": {"over_cap": "rows on grid y", "wide": "likewise"}}})
    assert run(folder, backend="cuda", checks=["repeat"]).code == 0
    assert kernelgate(folder, "bench", "--allow-busy", "--json", "bench.json").code == 0
    assert "median_us" in (folder / "bench.json").read_text()
