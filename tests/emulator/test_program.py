"""Reading PTX, refusing what is not emulated, module state, and the cache."""

import numpy as np
import pytest

from contract.compile import cache
from contract.compile.nvrtc import compile_text
from contract.emulator import Program, Unsupported
from contract.emulator.llvm import jit

from .harness import HEADER, cuda, launch, ptx_entry


def words_from(body, count=1, **options):
    out = np.zeros(count, np.uint32)
    program = Program(
        ptx_entry(".reg .b32 r<4>; .reg .pred p; mad.wide.u32 out, i, 4, out;" + body, ["out"]), **options
    )
    assert not launch(program, 1, count, out=out).faults
    return out.tolist()


def test_scopes_have_their_own_registers_and_labels():
    loop = """{ .reg .b32 r1; mov.b32 r1, 0;
        AGAIN: add.u32 r1, r1, 1; add.u32 r0, r0, r1; setp.ge.u32 p, r1, 3; @!p bra AGAIN; }"""
    body = f"""mov.b32 r0, 0; /* ; }} */ mov.b32 r1, 0x100; {loop} {loop} // }}
        add.u32 r0, r0, r1; st.global.b32 [out+0], r0;"""
    assert words_from(body) == [0x100 + 12]


@pytest.mark.parametrize(
    ("move", "bits"),
    [
        ("mov.b32 r0, 017", 15),
        ("mov.b32 r0, 0b101U", 5),
        ("mov.s32 r0, -0x10", 0xFFFFFFF0),
        ("mov.f32 r0, -1.5", 0xBFC00000),
        ("mov.f32 r0, 0d4000000000000000", 0x40000000),
        ("mov.b32 r0, WARP_SZ", 32),
    ],
)
def test_literals(move, bits):
    assert words_from(f"{move}; st.global.b32 [out], r0;") == [bits]


def test_branch_tables():
    body = """mov.b32 r0, 0; T: .branchtargets A, B, C; brx.idx i, T;
        C: add.u32 r0, r0, 100; A: add.u32 r0, r0, 10; B: add.u32 r0, r0, 1; st.global.b32 [out], r0;"""
    assert words_from(body, 3) == [11, 1, 111]


def test_a_guarded_write_keeps_the_old_value_across_a_stop():
    body = """mov.b32 r0, 7; setp.lt.u32 p, i, 2; @p shfl.sync.bfly.b32 r0, i, 1, 31, 3; bar.sync 0;
        @p add.u32 r0, r0, 20; st.global.b32 [out], r0;"""
    assert words_from(body, 3) == [21, 20, 7]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("tcgen05.fence::before_thread_sync;", "Blackwell"),
        ("cp.async.bulk.prefetch.tensor.3d.L2.global.im2col [out, {r0, r0, r0}], {r1};", "im2col"),
        ("wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {r0}, out, out, r1, 0, 1;", "sparse"),
        ("mov.u32 r0, %smid;", "`%smid` is not a known register"),
        ("frobnicate.b32 r0, r1;", "not emulated"),
        ("add.sideways.u32 r0, r1, r2;", r"\.sideways is not emulated"),
        ("add.u32 r0, r1;", "3 operands"),
        ("add.u64 r0, r1, r2;", "64 bits"),
        ("bra NOWHERE;", "not a label"),
        ("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {r0}, {r1}, {r2}, {r3};", "not emulated together"),
    ],
)
def test_refusals_name_the_instruction_and_its_line(text, reason):
    opcode = text.split()[0].rstrip(";")
    with pytest.raises(Unsupported, match=rf"`{opcode}` at PTX line 8: .*{reason}"):
        words_from(text)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("*y = fib(*y);", "is recursive"),
        ("*y = (y[1] ? fib : twice)(*y);", "function pointer"),
        ("*y = *(int*)malloc(4);", "malloc"),
    ],
)
def test_calls_that_cannot_be_inlined_are_refused(body, reason):
    source = """__device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        __device__ __noinline__ int twice(int n) { return 2 * n; }
        extern "C" __global__ void fine(int* y) { *y = twice(*y); }
        extern "C" __global__ void k(int* y) { BODY }""".replace("BODY", body)
    with pytest.raises(Unsupported, match=rf"kernel.cu:\d.*{reason}"):
        cuda(source).prepare("k")
    y = np.array([21], np.int32)
    launch(cuda(source), 1, 1, entry="fine", y=y)
    assert y[0] == 42


@pytest.mark.parametrize(
    "ptx", ["hello", HEADER + ".entry k() { ret;", HEADER + ".entry other() { ret; }", ".address_size 32"]
)
def test_unusable_modules(ptx):
    with pytest.raises(Unsupported):
        Program(ptx).prepare("k")


def test_device_variables_live_as_long_as_the_program():
    program = cuda("""__device__ int total = 5;
        extern "C" __global__ void add(int amount) { atomicAdd(&total, amount); }
        extern "C" __global__ void get(int* y) { *y = atomicExch(&total, 5); }""")
    y = np.zeros(1, np.int32)
    launch(program, 2, 3, entry="add", amount=np.int32(10))
    launch(program, 1, 1, entry="get", y=y)
    assert y[0] == 65


def test_unrounded_pairs_are_fused_and_reported_unless_fusing_is_off():
    # (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46, which a rounded product loses.
    body = "add.u32 r1, i, 0x3f800001; mul.f32 r0, r1, r1; sub.f32 r0, r0, 0f3f800002; st.global.b32 [out], r0;"
    assert words_from(body) == [(127 - 46) << 23]
    assert words_from(body, fuse=False) == words_from(body.replace("mul.", "mul.rn.")) == [0]
    ptx = ptx_entry(".reg .b32 r<2>;" + body, ["out"])
    assert Program(ptx).inexact("k") == [
        "`sub.f32` at PTX line 8: ptxas may fuse an unrounded mul with this add, or not"
    ]
    assert Program(ptx, fuse=False).inexact("k") == []


def test_a_stored_translation_uses_the_variables_of_the_program_that_loads_it(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    ptx = compile_text(
        """__device__ int total = 5; __device__ int* where = &total; __constant__ int step = 2;
        extern __shared__ int s[];
        extern "C" __global__ void k(int* y) { *s = *where += step; __syncthreads(); *y = *s; }""",
        (),
        "sm_90",
    ).ptx
    for _ in range(2):
        stored, y = Program(ptx, cache.cached), np.zeros(1, np.int32)
        assert not any(launch(stored, 1, 1, shared=4, y=y).faults for _ in range(2))
        assert y[0] == stored.variable("total").view(np.int32)[0] == 9
        monkeypatch.setattr("contract.emulator.program.translate_entry", lambda *_: pytest.fail("translated again"))


def test_a_kernel_with_other_numbers_compiles_nothing(monkeypatch):
    assert words_from("mul.lo.u32 r0, i, 3; st.global.b32 [out], r0;", 3) == [0, 3, 6]
    monkeypatch.delattr(jit, "_compile")
    assert words_from("mul.lo.u32 r1, i, 7; mul.lo.u32 r2, r1, 2; st.global.b32 [out], r2;", 3) == [0, 14, 28]


def test_object_code_is_reused_and_damaged_files_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    body = "mul.lo.u32 r0, i, 3; st.global.b32 [out], r0;"
    assert words_from(body, 3, cache=cache.cached) == [0, 3, 6]
    with monkeypatch.context() as patch:
        patch.delattr(jit, "_compile")
        assert words_from(body, 3, cache=cache.cached) == [0, 3, 6]
    assert words_from(body.replace("i, 3", "i, 5"), 3, cache=cache.cached) == [0, 5, 10]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-50])
    assert words_from(body, 3, cache=cache.cached) == [0, 3, 6]
