"""Kinds of fault from inference engines' bug reports, each as a small kernel with FAULT defined or not."""

import pytest

from tests.support import BACKENDS, SCALE_CU, run, write_project

PICK = """
extern "C" __global__ void pick(const float* x, const float* w, const int* ids, float* y, int slots, int experts,
                                int first) {
  const size_t row = blockIdx.x;
  for (int slot = 0; slot < slots; ++slot) {
    int expert = ids[row * slots + slot] - first;
    GUARD
    y[row * slots + slot] = x[row] * w[expert];
  }
}
"""
PICK_PY = """
import numpy as np

def pick(x, w, ids, first, experts):
    is_here = (ids >= first) & (ids < first + experts)
    return np.where(is_here, x[:, None] * w[np.where(is_here, ids - first, 0)], 0)
"""
SOUND_GUARD = "if (expert < 0 || expert >= experts) continue;"


def routed(guard, options="", first=0, dims=None):
    fields = {
        "reference": "reference.py:pick",
        "inputs": {"x": "f32[rows]", "w": "f32[experts]", "ids": f"i32[rows, slots] = route(experts{options})"},
        "outputs": {"y": "f32[rows, slots] = zeros"},
        "params": {"first": first},
        "launch": {"entry": "pick", "grid": "rows", "block": 1, "args": "x, w, ids, y, slots, experts, first"},
        "shapes": [{"rows": 6, "slots": 2, "experts": 8}],
        "dims": dims or {},
    }
    source = PICK.replace("GUARD", f"\n#ifdef FAULT\n{guard}\n#else\n{SOUND_GUARD}\n#endif\n")
    return fields, {"kernel.cu": source, "reference.py": PICK_PY}


def elementwise(types, formula, sound, faulty, **fields):
    source = f"""
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        #include <cuda_fp8.h>
        extern "C" __global__ void each(const {types[0][1]}* x, {types[1][1]}* y, int n) {{
          for (size_t i = (size_t)blockIdx.x * n; i < ((size_t)blockIdx.x + 1) * n; ++i) {{
            const float v = x[i];
        #ifdef FAULT
            y[i] = {types[1][1]}({faulty});
        #else
            y[i] = {types[1][1]}({sound});
        #endif
          }}
        }}
    """
    return {
        "inputs": {"x": f"{types[0][0]}[rows, n]"},
        "outputs": {"y": f"{types[1][0]}[rows, n]"},
        "launch": {"entry": "each", "grid": "rows", "block": 1, "args": "x, y, n"},
        "shapes": [{"rows": 2, "n": 32}],
        "dims": {},
        **fields,
    }, {"kernel.cu": source, "reference.py": f"import numpy as np\ndef scale(x):\n    return {formula}\n"}


def scale(sound, faulty, extra="", args="", **fields):
    body = f"\n#ifdef FAULT\n{faulty}\n#else\n{sound}\n#endif\n"
    source = SCALE_CU.replace("int n)", f"int n{extra})").replace(
        "y[row * n + i] = x[row * n + i] * w[i];", f"{{{body}}}"
    )
    launch = {"entry": "scale", "grid": "rows", "block": 4, "args": f"x, w, y, n{args}"}
    return {"launch": launch, **fields}, {"kernel.cu": source}


def column_maximum(live, bound):
    source = f"""
        extern "C" __global__ void top(const float* x, float* y, int rows, int n, {live}) {{
          float most = x[threadIdx.x];
        #ifdef FAULT
          for (int row = 1; row < rows; ++row) most = fmaxf(most, x[row * n + threadIdx.x]);
        #else
          for (int row = 1; row < {bound}; ++row) most = fmaxf(most, x[row * n + threadIdx.x]);
        #endif
          y[threadIdx.x] = most;
        }}
    """
    return {
        "inputs": {"x": "f32[rows, n] = uniform(-1, 1)"} | ({"used": "i32[1]"} if "*" in live else {}),
        "outputs": {"y": "f32[n]"},
        "launch": {"entry": "top", "grid": 1, "block": "n", "args": "x, y, rows, n, used"},
        "live": "used",
    }, {"kernel.cu": source, "reference.py": "def scale(x):\n    return x.max(0)\n"}


F16, F32, E4M3 = ("f16", "__half"), ("f32", "float"), ("e4m3", "__nv_fp8_e4m3")
STORE = "y[row * n + i] = x[row * n + i] * w[i];"
FAULTS = {
    "ids kept in a byte": ("bound", routed("expert &= 255;", dims={"experts": {}})),
    "at most 1,024 experts": ("bound", routed("if (expert >= 1024) continue;", dims={"experts": {}})),
    "a repeated id is dropped": (
        "bound",
        routed("if (slot && ids[row * slots] == expert) continue;", ", duplicates=true"),
    ),
    "-1 taken for expert 0": ("bound", routed("expert = max(expert, 0);", ", unrouted=true")),
    "-1 is not left alone": ("skip", routed("expert = max(expert, 0);", ", ignored=true")),
    "the shard's end is inclusive": (
        "bound",
        routed("if (expert < 0 || expert > experts) continue; expert %= experts;", ", first=first, total=32", first=16),
    ),
    "dead rows reach a maximum": ("rows", column_maximum("int used", "used")),
    "a live count on the device is ignored": ("rows", column_maximum("const int* used", "*used")),
    "one value in 65,536": ("extremes", elementwise((F16, F32), "2 * x", "2 * v", "v == 1025.f ? 0.f : 2 * v")),
    "ties round away from zero": (
        "extremes",
        elementwise((F32, E4M3), "np.clip(x, -448, 448)", "v", "fabsf(v) > 200 ? v * (1 + 0x1p-23f) : v"),
    ),
    "a stride is taken for the width": (
        "permute",
        scale("y[row * n + i] = x[row * s + i] * w[i];", STORE, ", int s", ", s", layout={"x": {"stride": "s"}}),
    ),
    "an output's padding is cleared": (
        "guards",
        scale(
            "y[row * s + i] = x[row * n + i] * w[i];",
            "y[row * s + i] = x[row * n + i] * w[i]; if (s > n) y[row * s + n] = 0;",
            ", int s",
            ", s",
            layout={"y": {"stride": "s"}},
        ),
    ),
    "a pointer is rounded down": (
        "permute",
        scale(STORE, f"w = (const float*)((size_t)w & ~15); {STORE}", layout={"w": {"align": 4}}),
    ),
    "an output is cleared over its input": (
        "permute",
        scale(STORE, f"((volatile float*)y)[row * n + i] = 0; {STORE}", layout={"y": {"overlaps": "x"}}),
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_sound_kernel_passes_and_the_faulty_one_fails(tmp_path, fault, backend):
    check, (fields, files) = FAULTS[fault]
    write_project(tmp_path, {"sound": fields, "faulty": fields | {"defines": {"FAULT": 1}}}, files=files)
    ran = run(tmp_path, checks={check, "bound", "permute", "guards"}, backend=backend)
    assert ran.report, ran
    assert (ran.failed("sound"), ran.kernel("sound")["checks"][check]) == (set(), "pass"), ran
    assert check in ran.failed("faulty"), ran
    for field, its_check in (("layout", "permute"), ("live", "rows")):
        if field in fields and check == its_check:
            assert f"`{field}` promises" in ran.message("faulty", check)


def test_a_launcher_may_refuse_a_layout_cleanly(tmp_path):
    launcher = """
        from contract import Refused

        def launch(module, x, w, y, rows, n, stride):
            if stride != n or x.alignment < 16 or x.buffer == y.buffer:
                raise Refused("dense, aligned and apart, please")
            module.launch("scale", grid=rows, block=4, args=(x, w, y, n))
    """
    fields = {"launch": "launch.py:launch", "layout": {"x": {"stride": "stride", "align": 4}, "y": {"overlaps": "x"}}}
    ran = run(write_project(tmp_path, {"k": fields}, files={"launch.py": launcher}), checks=["permute"])
    assert ran.code == 0, ran
    assert "30 cases refused by a launcher" in ran.summary
