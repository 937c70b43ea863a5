import time
from pathlib import Path

import pytest

from contract.compile.declarations import kernel_names, read_file
from contract.spec.sources import Source


@pytest.mark.parametrize(
    ("text", "functions"),
    [
        ('namespace a::b { namespace { extern "C" { void f() {} } } } void g(); void h() {};', "a::b::f h"),
        ("template <int N = 1> std::enable_if_t<(N > 0) && M<N>::v, void> f(int a = 2) {}", "f"),
        ("template <> void BOUNDS(4) __launch_bounds__(2) f<int>() noexcept(true) {}", "f"),
        ("auto f(int a) -> decltype(g(a)) {}", "f"),
        (
            "struct ALIGN(8) A : B<int> { public: A() : a{1}, b(2) {} int a{0}; void operator()() {} };",
            "A::A A::operator",
        ),
        ("struct A f() {} bool A::operator<(A b) const {} void A::g() {}", "f operator A::g"),
        ("INSTANTIATE(int)\nINSTANTIATE(float)\nvoid f() {}", "f"),
        ("auto l = [](int a) { return a; }; int t[] = {f(1)}; void g() {}", "g"),
        ("namespace n {\n#if OLD\n}\n#else\nvoid f() {} }\n#endif\nvoid g() {}", "n::f g"),
        ("void f() {} void g() { if (a) { b(); }", "f"),
    ],
)
def test_function_definitions(text, functions):
    assert [each.full_name for each in read_file(text)[1] if each.is_function] == functions.split()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("constexpr int a = f(b, c), d[2] = {};", "a d"),
        ("template <class T> using A = B<T, int>;", "A"),
        ("typedef struct __align__(4) { int x; } A;", "A"),
        ("typedef void (*A)(int b);", "A"),
        ("template <> struct A<int> final : B {};", "A"),
        ("enum class A : int { b = 1, c };", "A b c"),
    ],
)
def test_declared_names(text, names):
    assert read_file(text)[1][0].names == tuple(names.split())


def test_kernels_of_a_long_file_are_found_quickly():
    kernel = "template <int N> KERNEL enable_if_t<(N > 1)> k%d(int* y) {\n  y[0] = f<N>(y[1] < 2);\n}\nvoid h%d() {}\n"
    text = "".join(kernel % (number, number) for number in range(2500))
    start = time.process_time()
    names = kernel_names(Source(Path("k.cu"), {Path("k.cu"): text}, flags=("-DKERNEL=__global__",)))
    assert names == [f"k{number}" for number in range(2500)]
    assert time.process_time() - start < 5
