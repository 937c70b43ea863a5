"""The decode form's look-up gives code times scale for every pair of them. Random weights try only some."""

from tests.support import ROOT, run, write_project

KERNEL = f"""
#include "{ROOT}/kernels/e2m1_lookup.cuh"

// A block has one scale code, and a thread one byte of codes, which it puts in both places of a look-up.
extern "C" __global__ void decode(uint2* y) {{
  const uint2 scales = E2m1Table::prepare_scales(blockIdx.x * 0x0101);
  y[thread_in_grid()] = E2m1Table().decode(threadIdx.x * 0x0101, scales.x);
}}
"""
RULE = """
import ml_dtypes
import numpy as np

def is_code_times_scale(y):
    every = np.arange(256, dtype=np.uint8)
    codes = np.stack([every & 15, every >> 4] * 2, -1).view(ml_dtypes.float4_e2m1fn).astype(float)
    np.testing.assert_array_equal(y, every.view(ml_dtypes.float8_e4m3fn).astype(float)[:, None, None] * codes)
"""


def test_every_code_times_every_scale(tmp_path):
    kernel = {
        "reference": None,
        "rule": "rule.py:is_code_times_scale",
        "inputs": {},
        "outputs": {"y": "bf16[n, 256, 4]"},
        "launch": {"entry": "decode", "grid": "n", "block": 256, "args": "y"},
        "shapes": [{"n": 256}],
        "dims": None,
    }
    write_project(tmp_path, {"decode": kernel}, files={"kernel.cu": KERNEL, "rule.py": RULE})
    ran = run(tmp_path, "--check", "bound")
    assert ran.kernel("decode")["checks"]["bound"] == "pass", ran
