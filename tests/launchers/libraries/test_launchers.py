"""One project of sound and faulty launchers, run once for each library and backend."""

from pathlib import Path

import pytest

from tests.launchers.libraries.tools import require
from tests.support import run, write_project

ROWS = "f32[rows, n]"
CHECKS = ["bound", "nonfinite", "repeat", "guards", "inputs", "written"]


def kernel(launch, reference="scale", **fields):
    names = {"launch": f"launchers.py:{launch}", "reference": f"launchers.py:{reference}"}
    return names | {"source": None, "dims": {"rows": {"min": 0}}} | fields


def conversion(launch, source, target, n=6):
    tensors = {"inputs": {"x": f"{source}[rows, n]"}, "outputs": {"y": f"{target}[rows, n]"}}
    return kernel(launch, "identity", shapes=[{"rows": 3, "n": n}], **tensors)


TWO = {"reference": "scale_and_negate", "outputs": {"y": ROWS, "z": ROWS}}
SOUND = {
    "returns": kernel("scale"),
    "fills": kernel("fills"),
    "returns-two": kernel("scale_and_negate", **TWO),
    "returns-by-name": kernel("returns_by_name", **TWO),
    "fills-one-and-returns-one": kernel("fills_one_and_returns_one", **TWO),
    "in-place": kernel("in_place", outputs={"x": ROWS}),
    "returns-an-alias": kernel("scale_and_keep", "scale_and_keep", outputs={"x": ROWS, "before": ROWS}),
    "setup": kernel("uses_scratch", setup="launchers.py:doubles_w", scratch={"twice": "f32[n]"}),
    "from-bf16": conversion("widens", "bf16", "f32"),
    "to-bf16": conversion("narrows", "f32", "bf16"),
    "returns-e4m3": conversion("identity", "e4m3", "e4m3"),
    "q8_0": conversion("decodes_q8_0", "q8_0", "f32", n=64),
    "returns-parts": conversion("returns_parts", "mxfp4", "mxfp4", n=64),
    "refuses": kernel("refuses_one_row"),
}
NEED_FP8 = {
    "from-e4m3": conversion("widens", "e4m3", "f32"),
    "from-e5m2": conversion("widens", "e5m2", "f32"),
    "fp8_block": kernel("decodes_fp8_block", inputs={"w": "fp8_block[rows, 2, n]"}, outputs={"y": "f32[rows, 2, n]"})
    | {"reference": "more.py:weights"},
}
FAULTY = {
    "raises": (kernel("raises_at_zero_rows"), "bound", "ZeroDivisionError"),
    "squeezes": (kernel("squeezes"), "bound", "returns `y` as float32[6], and the contract declares float32[1, 6]"),
    "refuses-its-own-shape": (kernel("refuses_one_row", shapes=[{"rows": 1, "n": 6}]), "bound", "too few rows"),
    "writes-its-input": (kernel("writes_its_input"), "inputs", "the input `x` was written to"),
    "keeps-an-output": (kernel("writes_to_its_first_output"), "repeat", "in a second run"),
    "caches-its-weights": (kernel("caches_its_weights"), "nonfinite", "wanted"),
    "takes-empty-for-zeros": (
        conversion("takes_empty_for_zeros", "f32", "f32", n=512) | {"dims": {"rows": {"min": 3}}},
        "written",
        "y[0, 511] is never written",
    ),
}


@pytest.fixture(
    scope="module",
    params=[
        "numpy-cpu",
        "torch-cpu",
        *(pytest.param(f"{library}-cuda", marks=pytest.mark.gpu) for library in ("numpy", "torch", "cupy")),
    ],
)
def ran(request, tmp_path_factory):
    library, backend = request.param.split("-")
    require(library)
    kernels = SOUND | {name: each[0] for name, each in FAULTY.items()} | ({} if library == "cupy" else NEED_FP8)
    files = {
        "launchers.py": Path(__file__).with_name("launchers.py").read_text(),
        "more.py": "def weights(w):\n    return w\n",
    }
    kernels = {name: fields | {"arrays": library} for name, fields in kernels.items()}
    ran = run(write_project(tmp_path_factory.mktemp(library), kernels, files=files), backend=backend, checks=CHECKS)
    assert ran.code == 1, ran
    return ran


def test_sound_launchers_pass(ran):
    sound = [each for each in ran.report["kernels"] if each["name"] not in FAULTY]
    assert len(sound) >= len(SOUND)
    assert {each["name"]: each["failures"] for each in sound if each["status"] != "pass"} == {}
    assert {each["checks"]["bound"] for each in sound} == {"pass"}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_launcher_fails_with_its_cause(ran, name):
    _, check, words = FAULTY[name]
    assert check in ran.failed(name), ran
    assert words in ran.message(name, check)


def test_refused_shapes_are_counted(ran):
    assert ran.kernel("refuses")["cases_refused"] > 0
    assert "cases refused by a launcher" in ran.summary
