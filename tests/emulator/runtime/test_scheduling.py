"""Schedules, waiting, and the ways in which a launch can end."""

import numpy as np
import pytest

from contract.emulator import Hang, Trap

from ..harness import cuda, launch


def kernel(body):
    return cuda('extern "C" __global__ void k(int* y) { const int t = threadIdx.x;\n' + body + "}")


def run(body, grid=1, block=64, words=256, **settings):
    y = np.zeros(words, np.int32)
    return y, launch(kernel(body), grid, block, y=y, settings=settings)


def test_schedules_reorder_blocks_warps_and_lanes():
    def arrivals(schedule):
        return run("y[1 + atomicAdd(y, 1)] = 80 * blockIdx.x + t;", 3, 80, schedule=schedule)[0][1:241].tolist()

    assert arrivals(0) == list(range(240))
    assert arrivals(1) == list(range(240))[::-1]
    assert arrivals(2) == arrivals(2) != arrivals(3)
    assert sorted(arrivals(2)) == arrivals(0)
    assert {arrivals(seed)[0] // 80 for seed in range(2, 20)} == {0, 1, 2}


def test_three_dimensions():
    body = """const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + t;
        y[30 * block + thread] = 100 * block + __shfl_xor_sync(~0u, thread, 1);"""
    y, _ = run(body, (2, 3, 4), (5, 3, 2), words=720)
    assert (y.reshape(24, 30) == 100 * np.arange(24)[:, None] + (np.arange(30) ^ 1)).all()


def test_steps_count_work_whatever_the_schedule():
    body = "for (int i = 0; i < 1000; ++i) y[t] = y[t + 64] * i + y[y[t] & 1];"
    steps = run(body)[1].steps
    assert steps > 64 * 1000 * 3
    assert run(body, grid=3, schedule=5)[1].steps == 3 * steps
    assert not run(body, grid=3, max_steps=steps)[1].faults  # the limit is for each block


@pytest.mark.parametrize("schedule", range(3))
def test_blocks_that_wait_for_each_other_take_turns(schedule):
    body = """if (t == 0) { atomicAdd(y, 1); while (atomicAdd(y, 0) < gridDim.x) {} }
        __syncthreads();
        if (t == 1) y[1 + blockIdx.x] = *(volatile int*)y;"""
    assert run(body, grid=200, schedule=schedule)[0][:201].tolist() == [200] * 201


@pytest.mark.parametrize("schedule", range(3))
def test_a_chain_longer_than_the_gpu_holds_at_once(schedule):
    body = "volatile int* v = y + blockIdx.x; while (blockIdx.x && !v[-1]) {} *v = blockIdx.x + 1;"
    assert run(body, 6000, 1, words=6000, schedule=schedule)[0].tolist() == list(range(1, 6001))


@pytest.mark.parametrize(
    "loop",
    [
        "while (y[0] == 0) y[1 + t] = y[2 + t];",
        "while (*(volatile int*)y == 0) {}",
        "while (y[0] == 0) __syncthreads();",
        'for (;;) asm volatile("");',
    ],
)
def test_an_endless_loop_is_a_hang_with_its_line(loop):
    with pytest.raises(Hang, match=r"After 100,000 steps, thread .* is still in the loop at kernel.cu:2"):
        run(loop, grid=50, max_steps=100_000)


def test_a_deadlock_names_the_instruction():
    with pytest.raises(Hang, match=r"Deadlock: thread \(32, 0, 0\) .* `shfl.sync.idx.b32` at kernel.cu:2"):
        run("if (t < 40) y[t] = __shfl_sync(~0u, t, 0);\n__syncthreads();")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (t == 5) __trap();", r"trapped on `trap` at kernel.cu:2, in thread \(5, 0, 0\)"),
        ("assert(t + y[0] < 33);", r"Assertion `t \+ y\[0\] < 33` failed at kernel.cu:2, in thread \(33, 0, 0\)"),
        ("y[t] = __shfl_sync(0xffff, t, 0);", r"mask 0x0000ffff of .* leaves out thread \(16, 0, 0\)"),
        ('if (t > 3) return; asm volatile("{ .reg .b32 r; movmatrix.sync.aligned.m8n8.trans.b16 r, r; }");', "all 32"),
        ("if (y[t + 256]) __trap();", "Before that: A read of 4 bytes at offset 1024 of `y`"),
    ],
)
def test_traps(body, message):
    with pytest.raises(Trap, match=message):
        run(body)


def test_a_shuffle_from_a_lane_that_has_exited_gives_the_stray_byte():
    y, _ = run("y[t] = __shfl_down_sync(~0u, t, 1);", block=3, stray_byte=0x01)
    assert y[:3].tolist() == [1, 2, 0x01010101]


def test_printf():
    body = r"""y[t] = printf("%d|%5.2f|%s|%llx|%c|%-4u|%*d|%hd|%%\n", t - 1, t + .125f, t ? "b" : "a", 1ull << 40,
        'z', t, 3, 7, 65535);"""
    y, outcome = run(body, block=2)
    assert outcome.printed == "-1| 0.12|a|10000000000|z|0   |  7|-1|%\n0| 1.12|b|10000000000|z|1   |  7|-1|%\n"
    assert y[0] == 9


def test_printf_survives_wild_pointers_and_missing_arguments():
    _, outcome = run(r'printf("[%s][%s][%d %d %d %d]", (char*)y - 9, (char*)0x27f300000);', block=1)
    assert outcome.printed.startswith("[][][")
