"""Stray accesses are reported with their cause, and are not made."""

import numpy as np
import pytest

from contract.emulator import GlobalBuffer, address

from ..harness import cuda, launch

MOVES = """#include <cuda_fp16.h>
extern "C" __global__ void k(const int* x, int* y, long long from, long long to) {
  const int value = x[from + threadIdx.x];
  y[to + threadIdx.x] = value;
}
extern "C" __global__ void wide(const char* x, int4* y, int at) { *y = *(const int4*)(x + at); }
extern "C" __global__ void header(const __half2* x, __half2* y) {
  *y = __ldg(x + 1);
}
"""
SPACES = """__constant__ int constants[4] = {1, 2, 3, 4};
__device__ int globals[4] = {1, 2, 3, 4};
struct Four { int values[4]; };
extern "C" __global__ void k(int* y, int which, int at, const __grid_constant__ Four argument) {
  __shared__ int before[4], after[4];
  extern __shared__ int dynamic[];
  int local[4];
  for (int i = 0; i < 4; ++i) before[i] = after[i] = dynamic[i] = local[(i + which) % 4] = 4;
  const int* from = which == 0 ? before : which == 1 ? after : which == 2 ? dynamic : which == 3 ? local
                  : which == 4 ? constants : which == 5 ? globals : argument.values;
  *y = from[at];
}
"""


def move(source, target, **settings):
    """Copies four words between the middles of two arrays."""
    x, y = np.arange(12, dtype=np.int32), np.zeros(12, np.int32)
    outcome = launch(cuda(MOVES), 1, 4, x=x[4:8], y=y[4:8], a=np.int64(source), b=np.int64(target), settings=settings)
    return y.tolist(), outcome.faults


def test_a_read_past_the_end_gives_the_stray_byte_and_names_everything():
    y, (fault,) = move(1, 0, stray_byte=0x11)
    assert y[4:8] == [5, 6, 7, 0x11111111]
    assert (fault.kind, fault.source) == ("out of bounds", "kernel.cu:3")
    assert fault.message.startswith(
        "A read of 4 bytes at offset 16 of `x` (16 bytes) is out of bounds: thread (3, 0, 0) of block (0, 0, 0), `ld."
    )


@pytest.mark.parametrize("offset", [-4, 4, -(2**31), 2**32 - 4, 2**36])
def test_a_stray_write_is_not_made_and_is_blamed_on_its_buffer(offset):
    y, (fault,) = move(0, offset)
    assert y == [0] * 12
    assert f"A write of 4 bytes at offset {4 * offset} of `y`" in fault.message


@pytest.mark.parametrize(
    ("size", "at", "kind"), [(32, 8, "misaligned"), (31, 16, "out of bounds"), (0, 0, "out of bounds")]
)
def test_vector_reads(size, at, kind):
    y = np.zeros(4, np.int32)
    (fault,) = launch(cuda(MOVES), 1, 1, entry="wide", x=np.zeros(size, np.uint8), y=y, at=np.int32(at)).faults
    assert fault.kind == kind
    assert y.tolist() == [-1] * 4


def test_a_null_pointer_is_named():
    (fault,) = launch(cuda(MOVES), 1, 1, entry="wide", x=np.uint64(0), y=np.zeros(4, np.int32), at=np.int32(0)).faults
    assert "null pointer" in fault.message


def test_code_from_a_cuda_header_is_blamed_on_the_line_that_used_it():
    (fault,) = launch(cuda(MOVES), 1, 1, entry="header", x=np.zeros(1, np.int32), y=np.zeros(1, np.int32)).faults
    assert fault.source == "kernel.cu:8"


@pytest.mark.parametrize(
    ("which", "name"),
    list(enumerate(["`before`", "`after`", "dynamic shared", "local memory", "`constants`", "`globals`", "parameter"])),
)
def test_each_variable_has_its_own_bounds(which, name):
    def read(at):
        y, argument = np.zeros(1, np.int32), np.void(np.arange(1, 5, dtype=np.int32).tobytes())
        outcome = launch(cuda(SPACES), 1, 1, shared=16, y=y, which=np.int32(which), at=np.int32(at), argument=argument)
        return y[0], outcome.faults

    assert read(3) == (4, ())
    for at in (-1, 4):
        value, (fault,) = read(at)
        assert (value, fault.kind) == (-1, "out of bounds")
        assert name in fault.message


def test_addresses_are_aligned_and_far_apart():
    assert all(address(index) % 256 == 0 and address(index + 1) - address(index) > 2**40 for index in range(3))
    assert address(2, 5) == address(2) + 5 > 5


def test_memory_that_cannot_be_written_is_refused():
    frozen = GlobalBuffer("x", np.frombuffer(bytes(16), np.uint8))
    with pytest.raises(ValueError, match="`x` must be contiguous and writable"):
        cuda(MOVES).launch("header", (1, 1, 1), (1, 1, 1), 0, [bytes(8)] * 2, [frozen])
