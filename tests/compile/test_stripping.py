import pytest

from contract.compile import nvrtc
from contract.compile.stripping import compile_device_code
from contract.spec.sources import read_source


@pytest.fixture
def compiles():
    return []


@pytest.fixture
def stripped(tmp_path, compiles):
    def compile(source, headers):
        compiles.append(source)
        return nvrtc.compile_text(source.files[source.main], source.flags, file_name=str(source.main), headers=headers)

    def ptx_of(text):
        (tmp_path / "k.cu").write_text(text)
        return compile_device_code(read_source(tmp_path / "k.cu"), compile).ptx

    return ptx_of


def kernel(body):
    return f"__global__ void k(int* y) {{ {body} }}\n"


@pytest.mark.parametrize(
    ("text", "instruction"),
    [
        ("#define EXT __extension__\nstruct A { EXT union { int a; }; };\n" + kernel("*y = 1230 + sizeof(A);"), "1234"),
        (kernel("cudaGridDependencySynchronize();"), "griddepcontrol.wait"),
        (kernel("cudaTriggerProgrammaticLaunchCompletion();"), "griddepcontrol.launch_dependents"),
        (kernel("auto f = [=] __host__ __device__ (int a) { return a + 4; }; *y = f(1230);"), "1234"),
        ("#define FN __device__\n#define ONE [] FN { return 1234; }()\n" + kernel("*y = ONE;"), "1234"),
        ("void run() { apply([] __device__ (int i) {}); }\n" + kernel("*y = 1234;"), "1234"),
        ("#include <vector>\n" + kernel("uint a = std::min(INT_MAX, 1234); *y = a;"), "1234"),
        ("struct P { static const int n = 1234;\nstd::string name() {} };\n" + kernel("*y = P::n;"), "1234"),
        (
            "#include <torch/all.h>\ntemplate <class T> struct N { static const int n = 1; };\n"
            "template <> struct N<int> { static const int n = std::is_same_v<int, int> ? 1234 : 2; };\n"
            + kernel("*y = N<int>::n;"),
            "1234",
        ),
        ("#include <cub/cub.cuh>\n" + kernel("*y = cub::BlockReduce<int, 64>().Sum(*y);"), "bar.sync"),
    ],
    ids=["extension", "wait", "trigger", "lambda", "macro lambda", "host lambda", "names", "method", "traits", "cub"],
)
def test_what_nvcc_takes_compiles(stripped, text, instruction):
    assert instruction in stripped(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "constexpr int a() { return typo; }\nconstexpr int b() { return a(); }\n" + kernel("*y = b();"),
            r'k.cu\(1\): error: identifier "typo".*`a` was left out',
        ),
        (
            "#include <map>\n#include <string>\nstruct P { int n; std::string s; };\n" + kernel("*y = sizeof(P);"),
            r'k.cu\(3\): error: namespace "std" has no member "string".*`P` was left out.*left empty: <string>\.',
        ),
        (
            "#include <torch/all.h>\nusing T = c10::Half;\n" + kernel("*y = sizeof(T);"),
            r"k.cu\(2\): error: .*c10's scalar types.*nvcc: pip install 'kernelgate\[host\]'",
        ),
        ("#include <torch/all.h>\n__global__ void k(at::Half* y) {}", r"k.cu\(2\): error: .*kernelgate\[host\]"),
        ("void n() { typo(); }\n" + kernel("int n = 1; *y = n.x;"), r"k.cu\(2\): error: expression must have class"),
        (kernel("*y = half(1);"), r'k.cu\(1\): error: identifier "half"'),
    ],
    ids=["chain", "header", "c10 alias", "c10 parameter", "unrelated", "missing include"],
)
def test_the_first_real_error_comes_first(stripped, text, message):
    with pytest.raises(nvrtc.CompileFailed, match=rf"(?s)\A\S*{message}"):
        stripped(text)


def test_much_host_code_takes_few_compiles(stripped, compiles):
    headers = "".join(f"#include <ATen/h{number}.h>\n" for number in range(70))
    broken = "".join(f"void g{number}(Unknown a) {{}}\n" for number in range(300))
    chain = "".join(f"void g{number + 1}() {{ g{number}(); }}\n" for number in range(299, 330))
    assert "1234" in stripped(headers + broken + chain + kernel("*y = 1234;"))
    assert len(compiles) <= 4


def test_host_code_brings_no_header_into_the_ptx(stripped):
    ptx = stripped("#include <vector>\nbool host() { return std::is_same_v<int, int>; }\n" + kernel("*y = 1234;"))
    assert "1234" in ptx
    assert ".global .align" not in ptx
