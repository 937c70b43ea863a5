"""Which function a `call` names, what its arguments become, and how it is built."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from contract.compile import headers, nvcc, objects
from contract.compile.linking import plain_name
from contract.compile.nvrtc import CompileFailed
from contract.errors import Location
from contract.spec.replacements import Replacement
from contract.spec.sources import read_source
from tests.reuse.tools import after_all_writes
from tests.support import BACKENDS, SCALE_CU, kernelgate, needs_nvcc, run, write_files, write_project

pytestmark = needs_nvcc

LAUNCHERS = """
#include <cuda_fp16.h>
#include <optional>
#include <stdexcept>
#include <vector>
namespace ops {
struct Sizes { long rows; int n; };
enum class Mode { kOff, kOn };
void run(const float* x, float* y) {}
void run(const float* x, const float* w, float* y, const Sizes& sizes, __half one, Mode mode, std::optional<int> none,
         std::vector<long> list, const char* text, unsigned char small, cudaStream_t stream) {
  if (float(one) != 1 || mode != Mode::kOn || none || list != std::vector<long>{2, -3} || *text != 'a' || small != 200)
    throw std::runtime_error("an argument changed on its way");
  scale<<<sizes.rows, 4, 0, stream>>>(x, w, y, sizes.n);
}
template <int kThreads>
static void sized(const float* x, const float* w, float* y, int rows, int n, cudaStream_t stream = nullptr) {
  scale<<<rows, kThreads, 0, stream>>>(x, w, y, n);
}
}
"""
EVERY_KIND = ["x", "w", "y", "struct(i64(rows), n)", "1.0", "1", "None", "[2, -3]", "'a'", "200", "stream"]
LOOP_CU = (
    SCALE_CU
    + """\
void run(const float* x, const float* w, float* y, int rows, int n) {
  for (int first = 0; first < rows; first += 2) {
    const int count = rows - first < 2 ? 1 : 2;
    scale<<<count, 4>>>(x + first * n, w, y + first * n, n);
  }
}
"""
)
LOOP = {"launch": {"call": "run", "args": "x, w, y, rows, n"}}


def calling(folder, call, args, backend="cpu", **fields):
    kernel = {"launch": {"call": call, "args": ", ".join(args)}, **fields}
    write_project(folder, {"scale": kernel}, files={"kernel.cu": SCALE_CU + LAUNCHERS})
    return run(folder, backend=backend, checks=["bound"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_argument_takes_the_type_of_the_overload_with_that_count(tmp_path, backend):
    assert calling(tmp_path, "ops::run", EVERY_KIND, backend).code == 0


def test_a_static_template_is_filled_in_and_keeps_its_default_argument(tmp_path):
    assert calling(tmp_path, "ops::sized<{threads}>", ["x, w, y, rows, n"], params={"threads": [4, 32]}).code == 0


@pytest.mark.parametrize(
    ("index", "given", "message"),
    [
        (0, "n", "argument 1 (`n`) of ops::run is a pointer, and the launch gives 6"),
        (7, "2", "argument 8 (`2`) of ops::run is a list, each a 64-bit int, and the launch gives 2"),
        (9, "256", "argument 10 (`256`) of ops::run is a 8-bit unsigned, and 256 does not fit in it"),
        (9, "stream", "and the launch gives the stream"),
        (10, "n", "argument 11 (`n`) of ops::run is a stream, and the launch gives 6"),
    ],
)
def test_a_wrong_argument_is_named(tmp_path, index, given, message):
    ran = calling(tmp_path, "ops::run", [*EVERY_KIND[:index], given, *EVERY_KIND[index + 1 :]])
    assert ran.code == 2
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ops::sized<4>", "ops::sized<4> takes 6 arguments"),
        ("ops::sized", "is not one function that takes 4 arguments"),
        ("sized<4>", "write 'ops::sized', with its namespace"),
        ("ops::rum", "did you mean 'ops::run'?"),
        ("scale", "'scale' is a kernel"),
    ],
)
def test_a_wrong_call_is_a_mistake_in_the_contract(tmp_path, call, message):
    ran = calling(tmp_path, call, ["x, w, y, n"])
    assert ran.code == 2
    assert message in ran.stderr and "contract.yaml:" in ran.stderr


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_control_changes_host_code(tmp_path, backend):
    control = {"of": "scale", "expect": "bound", "replace": {"first += 2": "first += 3"}}
    folder = write_project(tmp_path, {"scale": LOOP}, {"skips": control}, files={"kernel.cu": LOOP_CU})
    ran = run(folder, backend=backend, checks=["bound"])
    assert ran.code == 0
    assert ran.control("skips")["status"] == "red"


def test_mutants_of_host_code_are_tried(tmp_path):
    folder = write_project(tmp_path, {"scale": LOOP}, files={"kernel.cu": LOOP_CU})
    kernelgate(folder, "mutate", "--backend", "cpu", "--jobs", 1, "--check", "bound", "--sample", 3, "--json", "m.json")
    mutants = json.loads((folder / "m.json").read_text())["mutants"]
    assert any(mutant["line"] > SCALE_CU.count("\n") and mutant["status"] == "caught" for mutant in mutants)


def test_only_a_file_that_changed_is_built_again(tmp_path, monkeypatch):
    files = {"a.cpp": '#include "a.h"\nint a = A;', "a.h": "#define A 1", "b.cpp": "#include <b.h>\nint b = B;"}
    write_files(tmp_path, {**files, "system/b.h": "#define B 1"})
    built, compile_file = [], objects._compile
    monkeypatch.setattr(objects, "_compile", lambda s, *rest: built.append(s.main.name) or compile_file(s, *rest))

    def rebuilt(source):
        built.clear()
        headers._digest.cache_clear()
        after_all_writes()
        objects.compile_objects([(unit, "") for unit in source.units()], "sm_90", with_torch=False)
        return sorted(built)

    hidden = [f"-Xcompiler=-I{tmp_path / 'system'}"]  # only the compiler knows of this header
    source = read_source(tmp_path / "a.cpp", flags=hidden, others=[tmp_path / "b.cpp"])
    assert rebuilt(source) == ["a.cpp", "b.cpp"]
    assert rebuilt(source) == []
    assert rebuilt(source.edited(*Replacement("A 1", "A 2", Location(tmp_path, 1)).made_in(source.files))) == ["a.cpp"]
    (tmp_path / "system/b.h").write_text("#define B 2")
    assert rebuilt(source) == ["b.cpp"]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_ZN12_GLOBAL__N_11kEPf", "k"),
        ("_ZN3ops1kIfLi2EEEvPT_", "ops::k<float, 2>"),
        ("_Z1kILi8EENSt9enable_ifIXgtT_Li0EEvE4typeEPFviE", "k<8>"),
    ],
)
def test_a_kernel_is_blamed_by_its_plain_name(symbol, name):
    assert plain_name(symbol) == name


def test_a_compile_error_is_the_first_one_with_its_own_line(tmp_path):
    write_files(tmp_path, {"a.cu": "int fine;\nint a = first_unknown;\nint b = second_unknown;\n"})
    with pytest.raises(CompileFailed) as failure:
        objects.compile_object(read_source(tmp_path / "a.cu"), "", "sm_90", with_torch=False)
    assert f"{tmp_path}/a.cu(2)" in str(failure.value) and "second_unknown" not in str(failure.value)


def test_without_a_cxx_compiler_a_call_says_how_to_get_one_and_an_entry_needs_none(tmp_path):
    env = {**os.environ, "PATH": str(Path(sys.executable).parent)}
    ran = run(write_project(tmp_path, {"scale": LOOP}, files={"kernel.cu": LOOP_CU}), checks=["bound"], env=env)
    assert ran.code == 2
    assert "g++ is not installed: `apt install g++`" in ran.stderr
    assert run(write_project(tmp_path, files={"kernel.cu": LOOP_CU}), checks=["bound"], env=env).code == 0


def test_nvcc_is_looked_for_on_the_path_then_in_cuda_home(tmp_path, monkeypatch):
    for name in ("path", "home/bin"):
        write_files(tmp_path, {f"{name}/nvcc": ""})
        (tmp_path / name / "nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    assert nvcc.find_nvcc.__wrapped__() == str(tmp_path / "path/nvcc")
    shutil.rmtree(tmp_path / "path")
    assert nvcc.find_nvcc.__wrapped__() == str(tmp_path / "home/bin/nvcc")


def test_without_nvcc_the_message_names_the_extra(monkeypatch):
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)
    with pytest.raises(nvcc.NoVerdict, match=r"nvcc is not installed: `pip install 'kernelgate\[host\]'`"):
        nvcc.require_installed()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_entry_of_a_file_that_only_nvcc_takes(tmp_path, backend):
    source = """
    #include <cub/block/block_reduce.cuh>
    #include <iostream>
    __extension__ typedef unsigned __int128 wide;
    template <class T>
    __global__ std::enable_if_t<std::is_same_v<T, float>> scale(const T* x, const T* w, T* y, int n) {
      cudaGridDependencySynchronize();
      const auto at = [=] __device__(int i) { return size_t(blockIdx.x) * n + i; };
      for (int i = threadIdx.x; i < n; i += blockDim.x) y[at(i)] = x[at(i)] * w[i];
      cudaTriggerProgrammaticLaunchCompletion();
    }
    void log() { std::cout << sizeof(wide); }
    """
    launch = {"entry": "scale<float>", "grid": "rows", "block": 4, "args": "x, w, y, n"}
    folder = write_project(tmp_path, {"scale": {"launch": launch}}, files={"kernel.cu": source})
    assert run(folder, backend=backend, checks=["bound"]).code == 0


@pytest.mark.gpu
def test_a_call_is_timed_and_its_streams_are_checked(tmp_path):
    launch = {"call": "ops::sized<32>", "args": "x, w, y, rows, n, stream"}
    on_any = {"launch": launch, "streams": ["side", "graph", "concurrent"], "served": [{"rows": 512, "n": 1024}]}
    on_default = on_any | {"launch": launch | {"args": "x, w, y, rows, n"}, "streams": ["side"]}
    folder = write_project(tmp_path, {"any": on_any, "default": on_default}, files={"kernel.cu": SCALE_CU + LAUNCHERS})
    ran = run(folder, backend="cuda", checks=["repeat"])
    assert (ran.failed("any"), ran.failed("default")) == (set(), {"repeat"})
    assert kernelgate(folder, "bench", "--allow-busy", "--kernel", "any", "--json", "bench.json").code == 0
    assert "median_us" in (folder / "bench.json").read_text()


def test_two_builds_in_one_worker_do_not_share_an_inline_variable(tmp_path):
    launcher = """
        inline int threads = 0;
        void go(const float* x, const float* w, float* y, int rows, int n) {
          threads = 4;
          scale<<<rows, threads>>>(x, w, y, n);
        }
    """
    kernels = {"scale": {"launch": {"call": "go", "args": "x, w, y, rows, n"}}}
    controls = {"unset": {"of": "scale", "expect": "bound", "by": "launch", "replace": {"threads = 4;": ""}}}
    write_project(tmp_path, kernels, controls, files={"kernel.cu": SCALE_CU + launcher})
    assert run(tmp_path, checks=["bound"]).control("unset")["status"] == "red"
