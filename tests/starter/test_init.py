import json
import re
from pathlib import Path

import pytest
import yaml

from contract.cli.start import init
from contract.errors import NoVerdict
from contract.spec.schema import json_schema
from contract.starter.unfinished import load_finished
from tests.support import SCALE_CU, kernelgate, run, write_files, write_project

AWKWARD_CU = """
    #include <cuda_fp16.h>
    #include <cstdio>
    #include "view.cuh"
    #define BOUNDS(threads) __launch_bounds__(threads)
    // __global__ void commented_out(int n) {}
    namespace outer { namespace closed { struct Unused {}; } namespace inner {
    template <typename T, int BLOCK = 4>
    __global__ void BOUNDS(BLOCK) scale(const View<T> view,  // rows of x, (with a stride)
                                        const T* __restrict__ in /* weights, one a column */,
                                        T* __restrict__ out, float lambda) {
      for (int i = threadIdx.x; i < view.cols; i += BLOCK)
        out[(size_t)blockIdx.x * view.cols + i] = view.x[blockIdx.x * view.stride + i] * in[i] * lambda;
    }
    }}
    __global__ void other(float* y) { y[0] = 0; }
    void host(View<float> v) {
      puts("__global__ void in_a_string() {}");
      outer::inner::scale<float><<<3, 4>>>(v, nullptr, nullptr, 1.f);
    }
"""
VIEW_CUH = """
    template <typename T> struct View {
      const T* x;
      int cols;
      long long stride = 0;
      static constexpr int RANK = 2;
      __device__ int width() const { return cols; }
    };
"""
KERNEL = "__global__ void k(float* y) {}\n"
TWO_LAUNCHERS = f"""{KERNEL}
    static void helper(float* y) {{ k<<<1, 32>>>(y); }}
    void a(float* y) {{ helper(y); }}
    namespace ops {{ void b(float* y) {{ helper(y); }} }}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def drafted(source, **options):
    Path("my.cu").write_text(source)
    return draft_of("my.cu", **options)


def draft_of(file, **options):
    init(Path(file), **options)
    [only_set] = yaml.safe_load(Path("contract.yaml").read_text())["sets"].values()
    [kernel] = only_set["kernels"].values()
    return kernel


def edit(file, replacements):
    text = file.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def test_the_starter_project_passes_and_its_control_is_red(tmp_path):
    made = kernelgate(tmp_path, "init", "my project")
    assert "kernelgate run --contract 'my project/contract.yaml'" in made.stdout
    ran = run(tmp_path / "my project")
    assert ran.code == 0, ran
    assert "1 pass gates 1-4, 0 fail, 0 known findings; 1 controls: 1 red as planted" in ran.summary
    assert "vacuous" not in ran.summary


@pytest.mark.parametrize("target", [".", "my.cu"])
def test_editors_find_the_schema(target):
    Path("my.cu").write_text(SCALE_CU)
    init(Path(target))
    link = re.match(r"# yaml-language-server: \$schema=(.*)", Path("contract.yaml").read_text())
    assert json.loads(Path(link[1]).read_text()) == json_schema()


def test_a_draft_of_an_awkward_signature_passes_once_it_is_filled_in(tmp_path):
    write_files(tmp_path, {"my.cu": AWKWARD_CU, "view.cuh": VIEW_CUH})
    init(Path("my.cu"), "scale<float>")
    contract, reference = tmp_path / "contract.yaml", tmp_path / "scale_reference.py"
    first = next(number for number, line in enumerate(contract.read_text().splitlines(), 1) if "TODO" in line)
    ran = run(tmp_path)
    assert (ran.code, ran.stdout) == (2, "")
    assert ran.stderr.startswith(f"error: contract.yaml:{first}: the draft is unfinished")

    answers = {
        "in_: f32[TODO]": "in_: f32[cols]",
        "f32[TODO]": "f32[rows, cols]",
        "grid: TODO": "grid: rows",
        "block: TODO": "block: 4",
        "rows: TODO, cols: TODO, stride: TODO": "rows: 3, cols: 6, stride: 6",
        "dims: TODO": "dims: {}",
    }
    edit(contract, answers)
    with pytest.raises(NoVerdict, match=r"replace the TODO in `lambda_`$"):
        load_finished(contract)
    edit(contract, {"lambda_: TODO": "lambda_: 0.5"})
    with pytest.raises(NoVerdict, match=r"scale_reference\.py:6: the draft is unfinished"):
        load_finished(contract)
    edit(reference, {'raise NotImplementedError("TODO: write the formula")': "return x * in_ * lambda_"})
    ran = run(tmp_path, checks=["bound"])
    assert ran.code == 0, ran


def test_the_authors_own_todo_notes_are_no_draft(tmp_path):
    files = {"TODO/launch.py": "def launch(module): ...  # TODO\n"}
    write_project(tmp_path, {"scale": {"waive": {"rows": "TODO"}, "launch": "TODO/launch.py:launch"}}, files=files)
    edit(tmp_path / "contract.yaml", {"version: 1": "version: 1  # TODO: add served shapes"})
    assert load_finished(tmp_path / "contract.yaml").sets["demo"].kernels["scale"].waive == {"rows": "TODO"}


@pytest.mark.parametrize(
    ("source", "entry", "args"),
    [
        ('extern "C" { __global__ void k(float y[], unsigned long long, int num_tokens) {} }', "k", "y, arg2, rows"),
        ("__global__ void k(float* y);\n__global__ void k(float* y) {}", "k", "y"),
        ("namespace { static __global__ __launch_bounds__(f(1), 2) void k(float* y) {} }", "k", "y"),
        ("namespace a::b { void __global__ k(float* y, int n = 1 << 4, bool on = true) {} }", "a::b::k", "y, n, on"),
        ("template <class T, class U = T, int = 2> __global__ void k(T* y) {}", "k<TODO, TODO, 2>", "y"),
        ("__global__ void k(float* y, int2 size) {}", "k", "y, struct(i32(size_x), i32(size_y))"),
        (
            "typedef struct { float *y, a; size_t s[2]; } In; struct Out { In in; bool b; };"
            "__global__ void k(const __grid_constant__ Out out) {}",
            "k",
            "struct(struct(y, f32(a), struct(u64(s0), u64(s1))), b)",
        ),
        ("struct P { int a : 3; }; __global__ void k(float* y, P p) {}", "k", "y, p"),
        ("__global__ void k(void) {}", "k", ""),
        ("template <int N> __global__ std::enable_if_t<(N > 0) && A<N>::b> k(float* y) {}", "k<TODO>", "y"),
        ("template <int N, std::enable_if_t<N == 2, int> = 0> __global__ void k(float* y) {}", "k<TODO>", "y"),
        ("#define KERNEL __global__ void\nKERNEL k(float* y) {}", "k", "y"),
        ("__global__ void k(float* y) {}\nint main() { k<<<1, 1>>>(0); }", "k", "y"),
    ],
)
def test_entry_and_args(source, entry, args):
    launch = drafted(source)["launch"]
    assert (launch["entry"], launch["args"]) == (entry, args)


def test_pointers_get_their_types_and_roles():
    kernel = drafted("""
        using Weight = const __nv_bfloat162*;
        __global__ void k(Weight w, std::int64_t const* ids, const void* packed, half* x, float* sum, uint8_t* y) {
          extern __shared__ float tile[];
          x += blockIdx.x;
          if (x[ids[0]] == 0) sum[0] += x[1];
          store(&y[0]);
        }
    """)
    inputs = {"w": "bf16[TODO]", "ids": "i64[TODO]", "packed": "TODO[TODO]", "x": "f16[TODO]", "sum": "f32[TODO]"}
    assert kernel["inputs"] == inputs
    assert kernel["outputs"] == {"sum": "f32[TODO]", "y": "u8[TODO]"}
    assert kernel["launch"]["shared"] == "TODO"


@pytest.mark.parametrize(
    "host",
    [
        "void run(float* y) { k<<<1, 1>>>(y); }",
        "void run(float* y) { cudaLaunchKernelEx(&config, k, y); }",
        "void run(float* y) { library::launch_kernel(k, y); }",
        "#define GO(p) k<<<1, 1>>>(p)\n#define TWICE(p) GO(p); GO(p)\nvoid run(float* y) { TWICE(y); }",
        "void go_f32(float* y) { k<<<1, 1>>>(y); }\n#define GO(t) go_##t(y)\nvoid run(float* y) { GO(f32); }",
        "template <class F> void go(F f, float* p) { f<<<1, 1>>>(p); }\nvoid run(float* y) { go(k, y); }",
        "void run(float* y, int n) { k<<<n, 1>>>(y); }\nvoid run(float* y) { run(y, 1); }",
        "struct A { void go(); };\nvoid A::go() { k<<<1, 1>>>(0); }\nvoid run(float* y) { A().go(); }",
        "void run(float* y) { k<<<1, 1>>>(y); }\nint main() { run(0); }",
        "void prepare() { cudaFuncSetAttribute(k, a, 1); }\nvoid run(float* y) { k<<<1, 1>>>(y); }",
    ],
)
def test_the_outermost_launcher_is_preferred(host):
    assert drafted(KERNEL + host)["launch"] == {"call": "run", "args": "y"}


def test_a_choice_is_followed_and_the_others_are_named(capsys):
    assert drafted(TWO_LAUNCHERS, call="b")["launch"] == {"call": "ops::b", "args": "y"}
    assert "launchers: a\n  other host functions: helper\n  kernels: k\n" in capsys.readouterr().out
    init(Path("my.cu"), "k", Path("k.yaml"))
    assert "grid: TODO  # one to three expressions, such as cdiv(rows, 4); the host code has <<<1, 32>>>" in (
        Path("k.yaml").read_text()
    )


def test_a_host_function_takes_a_stream_and_keeps_its_defaults():
    host = """template <class T> cudaError_t run(T* y, const T* x, int rows, cudaStream_t s = 0, bool fast = true) {
      k<<<rows, 1, 0, s>>>(y);
    }"""
    kernel = drafted(KERNEL + host, call="run<__half>")
    assert kernel["launch"] == {"call": "run<__half>", "args": "y, x, rows, stream"}
    assert (kernel["inputs"], kernel["outputs"]) == ({"x": "f16[TODO]"}, {"y": "f16[TODO]"})
    assert not {"arrays", "include", "params"} & kernel.keys()


@pytest.mark.parametrize(
    ("head", "body", "inputs", "outputs"),
    [
        ("void run(at::Tensor& out, const std::optional<torch::Tensor>& bias)", "", "bias", "out"),
        ("void run(torch::stable::Tensor& a, torch::stable::Tensor& b)", "b.mutable_data_ptr();", "a", "b"),
        ("torch::Tensor run(torch::Tensor x)", "return sums;", "x", "sums"),
        ("torch::Tensor run(torch::Tensor x, torch::Tensor into)", "return into;", "x", "into"),
        ("std::vector<at::Tensor> run(at::Tensor x)", "return {q, scales};", "x", "q scales"),
        ("auto run(at::Tensor x) -> std::tuple<at::Tensor, at::Tensor>", "return f(x, 1);", "x", "result1 result2"),
    ],
)
def test_pytorch_tensors(head, body, inputs, outputs):
    kernel = drafted(f"{KERNEL}{head} {{ k<<<1, 1>>>(0); {body} }}")
    assert kernel["arrays"] == "torch"
    assert kernel["inputs"] == dict.fromkeys(inputs.split(), "TODO[TODO]")
    assert kernel["outputs"] == dict.fromkeys(outputs.split(), "TODO[TODO]")


def test_headers_are_found_in_parent_folders(tmp_path):
    files = {
        "lib/src/gpu/k.cu": f'#include <cstdio>\n#include "absent.h"\n#include "core/a.h"\n{KERNEL}',
        "lib/src/core/a.h": "#include <api.h>",
        "lib/include/api.h": "",
    }
    write_files(tmp_path, files)
    assert draft_of("lib/src/gpu/k.cu")["include"] == ["lib/src", "lib/include"]


@pytest.mark.parametrize(("call", "sources"), [("forward", ["bind.cpp", "k.cu"]), ("go", ["k.cu", "bind.cpp"])])
def test_a_binding_file_gets_the_sources_that_define_its_launchers(tmp_path, call, sources):
    bindings = """
        void go(float* y);
        void forward(at::Tensor out) { go(out.data_ptr<float>()); }
        PYBIND11_MODULE(NAME, m) { m.def("forward", &forward); }
    """
    files = {"bind.cpp": bindings, "k.cu": KERNEL + "void go(float* y) { k<<<1, 1>>>(y); }", "other.cu": SCALE_CU}
    write_files(tmp_path, files)
    kernel = draft_of("bind.cpp", call=call if call == "go" else None)
    assert (kernel["source"], kernel["launch"]["call"]) == (sources, call)


def test_a_draft_elsewhere_finds_its_source(tmp_path):
    write_files(tmp_path, {"src #1/a: b.cu": SCALE_CU})
    init(Path("src #1/a: b.cu"), contract=Path("checks/scale.yaml"))
    [only_set] = yaml.safe_load(Path("checks/scale.yaml").read_text())["sets"].values()
    assert only_set["kernels"]["scale"]["source"] == "../src #1/a: b.cu"
    assert Path("checks/scale_reference.py").is_file()


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"reference.py": "mine"}, ["."], "would overwrite reference.py"),
        ({"contract.yaml": "mine", "my.cu": SCALE_CU}, ["my.cu"], "would overwrite contract.yaml"),
        ({"scale_reference.py": "mine", "my.cu": SCALE_CU}, ["my.cu"], "would overwrite scale_reference.py"),
        ({}, ["my.cu"], "cannot read my.cu"),
        ({"my.cu": "int main() {}"}, ["my.cu"], "defines no __global__ function"),
        ({"my.cu": "__global__ void k(float* y"}, ["my.cu"], "defines no __global__ function"),
        ({"my.cu": AWKWARD_CU.partition("void host")[0]}, ["my.cu"], "--entry from outer::inner::scale, other"),
        ({"my.cu": TWO_LAUNCHERS}, ["my.cu"], "--call NAME.*\n  launchers: a, ops::b\n.*: helper\n  kernels: k$"),
        ({"my.cu": TWO_LAUNCHERS}, ["my.cu", None, None, "helpr"], "host function 'helpr'; did you mean 'helper'"),
        ({"my.cu": TWO_LAUNCHERS}, ["my.cu", "k", None, "a"], "not both"),
        ({"my.cu": AWKWARD_CU}, ["my.cu", "otter"], "did you mean 'other'"),
        ({"my.cu": AWKWARD_CU}, ["my.cu", "other<1>"], "takes 0 template arguments"),
        ({"my.ptx": ""}, ["my.ptx"], "draft from the .cu file"),
        ({"notes.txt": ""}, ["notes.txt"], "neither a folder nor a CUDA source"),
        ({"notes.txt": ""}, ["notes.txt/project"], "notes.txt cannot be created"),
        ({}, [".", "k"], "are for a draft"),
        ({"my.cu": f"__global__ void {'k' * 300}(float* y) {{}}"}, ["my.cu", None, Path("a/b.yaml")], "too long"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, files, arguments, message):
    before = contents(write_files(tmp_path, files))
    with pytest.raises(NoVerdict, match=message):
        init(Path(arguments[0]), *arguments[1:])
    assert contents(tmp_path) == before
