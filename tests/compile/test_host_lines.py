from pathlib import Path

import pytest

from contract.compile.declarations import host_lines
from contract.spec.sources import Source

FILES = {
    Path("k.cu"): """
        constexpr int only_on_device() { return 1; }  // device
        __global__ void k() { only_on_device(); }  // kernel
        #define LAUNCH(n) k<<<blocks(n), 1>>>()
        void run(int n) {  // run
          LAUNCH(n);  // run-body
        }  // run-end
        void planned() { Plan plan(4); }  // planned
        void unused() {}  // unused
        STABLE_TORCH_LIBRARY_IMPL(ops, CUDA, m) { m.impl("boxed", TORCH_BOX(&planned)); }  // library
        PYBIND11_MODULE(NAME, m) {  // module
          m.def("sizes(int n) -> int", &blocks);  // pointer
          m.def("inline_one", [](int n) {  // lambda
            return blocks(n); });  // lambda-end
        }
    """,
    Path("common.h"): """
        __host__ __device__ int cdiv(int a, int b) { return (a + b - 1) / b; }  // cdiv
        inline int blocks(int n) { return cdiv(n, 32); }  // blocks
        struct Plan {
          Plan(int n) {}  // constructor
          void never() {}  // method
        };
    """,
}


@pytest.mark.parametrize(
    ("root", "labels"),
    [
        ("run", "run run-body run-end blocks cdiv"),
        ("boxed", "planned constructor"),
        ("sizes", "blocks cdiv"),
        ("inline_one", "lambda lambda-end blocks cdiv"),
        ("k", ""),
    ],
)
def test_lines_that_a_root_reaches(root, labels):
    lines = host_lines(Source(Path("k.cu"), FILES), [root, "module", "m"])
    assert {FILES[file].splitlines()[line - 1].partition("// ")[2] for file, line in lines} == set(labels.split())
