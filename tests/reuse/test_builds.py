"""What only a real build reads: Triton's sources, and those that a launcher gives to `cpp_extension.load`."""

import pytest

from tests.reuse.test_results import Transcript
from tests.reuse.tools import checked, edited, stale
from tests.support import needs_nvcc, write_project

pytest.importorskip("torch")
pytest.importorskip("triton")

FILES = {
    "by_triton.py": """
        import importlib

        def scale(x, w, y, rows, n):
            importlib.import_module("device_code").scale[(rows,)](x, w, y, n)
        """,
    "device_code.py": """
        import triton
        import triton.language as tl

        @triton.jit(do_not_specialize=["n"])
        def scale(x, w, y, n):
            at, row = tl.arange(0, 8), tl.program_id(0) * n
            tl.store(y + row + at, tl.load(x + row + at, at < n) * tl.load(w + at, at < n), at < n)
        """,
    "by_loading.py": """
        from pathlib import Path
        from torch.utils.cpp_extension import load

        folders = [str(Path(__file__).with_name(name)) for name in ("first", "second")]
        load("empty", [folders[1] + "/empty" + ".cu"], extra_include_paths=folders, is_python_module=False)

        def scale(x, w):
            return x * w
        """,
    "second/empty.cu": "#include <near.h>\n#include <far.h>\n__global__ void empty() {}\n",
    "reads.cu": """
        #include <stdio.h>
        void run() { if (FILE* file = fopen("table.bin", "r")) fclose(file); }
        """,
    "second/near.h": "",
    "first/other.h": "",
    "elsewhere/far.h": "",
}


@needs_nvcc
def test_the_sources_and_headers_of_a_launchers_own_builds(tmp_path):
    usual = {"source": None, "dims": None, "arrays": "torch"}
    kernels = {name: usual | {"launch": f"by_{name}.py:scale"} for name in ("triton", "loading")}
    kernels["reads"] = {"source": "reads.cu", "dims": None, "launch": {"call": "run", "args": []}}
    # Not through CPATH, which would have the stand-in for the CUDA runtime built again.
    beyond = f'extra_cuda_cflags=["-isystem={tmp_path}/elsewhere"], is_python'
    files = FILES | {"by_loading.py": FILES["by_loading.py"].replace("is_python", beyond)}
    folder = write_project(tmp_path, kernels, files=files)
    report = checked(folder, display := Transcript())
    assert [kernel.name for kernel in report.kernels if kernel.status == "pass"] == ["triton", "loading"]
    assert "demo/reads is never reused, because its host code can read files by itself, with `fopen`" in display.lines
    assert stale(folder) == {"reads"}
    for name, dependants in {
        "device_code.py": {"triton"},
        "second/empty.cu": {"loading"},
        "second/near.h": {"loading"},
        "first/near.h": {"loading"},
        "elsewhere/far.h": {"triton", "loading"},
        "elsewhere/cuda_runtime.h": {"triton", "loading"},
    }.items():
        with edited(folder / name, "\n"):
            assert stale(folder) == dependants | {"reads"}, name
