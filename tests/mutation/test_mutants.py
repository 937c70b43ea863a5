from pathlib import Path

import pytest

from contract.compile.code import Code, describe_code
from contract.compile.declarations import host_lines
from contract.compile.modules import build_module
from contract.mutation.mutants import list_mutants, sampled
from contract.spec.load import load_contract
from contract.spec.sources import read_source
from tests.support import write_project

SOURCE = """
#include <cuda_fp16.h>
#include "sums.cuh"
constexpr int kUnused = 77;
namespace {
__device__ float never_called(float v) { return v * 55.f; }
}
template <int kStep>
__global__ void __launch_bounds__(64) dot(const float* x, const float* w, __half* y, int n) {
  static_assert(kStep < 99, "a comment < 88");
  __shared__ float part[kThreads];
  const size_t row = blockIdx.x;
  const int lane = threadIdx.x;
#ifdef OTHER
  part[lane] = 66.f;
#else
  part[lane] = partial_sum(x + row * n, w, lane, n);
#endif
  __syncthreads();
  if (lane != 0) return;
  y[row] = __float2half(part[0] + static_cast<float>(part[kStep]));
}
"""
HEADER = """
constexpr int kThreads = 2;
__device__ float partial_sum(const float* x, const float* w, int first, int n) {
  float sum = 0.f;
  for (int i = first; i < n; i += kThreads) sum += x[i] * w[i];
  return sum;
}
"""


@pytest.fixture(scope="module")
def mutants(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("dot"), files={"kernel.cu": SOURCE, "sums.cuh": HEADER})
    kernel = load_contract(folder / "contract.yaml").sets["demo"].kernels["scale"]
    return list_mutants({kernel: describe_code(build_module(kernel.source, ["dot<1>"], "sm_90"))})


@pytest.mark.parametrize(
    ("operator", "after"),
    [
        ("comparison", "i <= n"),
        ("comparison", "i + 1 < n"),
        ("arithmetic", "x[i] + w[i]"),
        ("constant", "kThreads = 3"),
        ("constant", "sum = 0.01f"),
        ("index variable", "blockIdx.y"),
        ("index variable", "x[n]"),
        ("dropped guard", "if (false) return"),
        ("narrowed index", "const int row"),
        ("narrowed accumulator", "__float_as_int(sum) & ~0xffff"),
        ("rounding", "__float2half_rz("),
    ],
)
def test_each_kind_of_bug_is_planted(mutants, operator, after):
    assert any(mutant.operator == operator and after in mutant.lines[1] for mutant in mutants)


def test_barriers_and_stores_are_dropped(mutants):
    dropped = {
        mutant.original[mutant.start : mutant.end][:15] for mutant in mutants if mutant.operator == "dropped statement"
    }
    assert dropped == {"__syncthreads()", "y[row] = __floa", "part[lane] = pa", "sum += x[i] * w"}


def test_only_compiled_behaviour_is_changed(mutants):
    assert {mutant.file.name for mutant in mutants} == {"kernel.cu", "sums.cuh"}
    for mutant in mutants:
        assert not any(dead in mutant.lines[0] for dead in ("77", "55", "66", "99", "__global__", "__device__"))
        assert (
            "static_cast<float>" in mutant.text or mutant.file == Path(mutant.file.parent, "sums.cuh") or not mutant.new
        )


HOST = """
constexpr int kBlock = 64;
void unused(int n) { go(n + 77); }
torch::Tensor forward(torch::Tensor x, int n) {
  TORCH_CHECK(x.size(0) > 88, "too few");
  if (n < 88) throw std::runtime_error("small");
  const torch::Tensor& same = x;
  std::vector<int> sizes;
  CUDA_CHECK(cudaMemsetAsync(p, 0, n * 4));
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "forward", [&] {
    k<scalar_t><<<n / 2, kBlock, 0, stream>>>(x.data_ptr<scalar_t>(), n - 1);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return x;
}
PYBIND11_MODULE(NAME, m) {
  m.def("run", [](torch::Tensor x) { return forward(x, 12); });
  m.def("other", [](int n) { return n + 77; });
}
"""


def test_host_code_is_changed_but_for_its_checks_and_brackets(tmp_path):
    folder = write_project(tmp_path, files={"kernel.cu": HOST})
    kernel = load_contract(folder / "contract.yaml").sets["demo"].kernels["scale"]
    mutants = list_mutants({kernel: Code("", "", host_lines(kernel.source, ["run"]))})
    changed = {mutant.lines[1].strip() for mutant in mutants}
    for after in ("<<<n % 2,", "<<<kBlock, n / 2, 0", "n + 1)", "kBlock = 65", "n * 5", "forward(x, 13)"):
        assert any(after in line for line in changed), after
    for mutant in mutants:
        old = mutant.original[mutant.start : mutant.end]
        assert not any(word in mutant.lines[0] for word in ("77", "88", "same", "sizes")), mutant
        assert not old.startswith(("<", ">", "&", "m.def", "C10_")), mutant
        assert not (old == "0" and "<<<" in mutant.lines[0])


def test_a_sample_follows_its_seed(mutants):
    assert sampled(mutants, 10, 1) == sampled(mutants, 10, 1) != sampled(mutants, 10, 2)
    assert set(sampled(mutants, 5, 1)) < set(sampled(mutants, 10, 1))


def test_a_constant_that_no_entry_reads_is_not_part_of_the_code(tmp_path):
    def code(unused, used):
        source = f"struct A {{ static constexpr int n = {unused}; }};\n__device__ int b = {used};\n"
        (tmp_path / "k.cu").write_text(source + "__global__ void k(int* y) { *y = b; }")
        return describe_code(build_module(read_source(tmp_path / "k.cu"), ["k"], "sm_90"))

    assert code(8, 1).is_same_as(code(7, 1))
    assert not code(8, 1).is_same_as(code(8, 2))
