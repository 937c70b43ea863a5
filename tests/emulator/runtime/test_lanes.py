"""A warp's lanes run together, and give what they would give one at a time in the schedule's order."""

import random

import numpy as np
import pytest

from contract.emulator import Program

from ..harness import cuda, launch, ptx_entry

BYTES = 1024


def random_accesses(rng):
    """Each is a load or a store by some lanes, of some width, at a start plus a stride for each lane."""
    size, start, stride = rng.choice([1, 2, 4]), rng.randrange(4), rng.choice([1, 1, 2])
    accesses = []
    for _ in range(rng.randrange(2, 5)):
        if rng.random() < 0.5:
            size, start, stride = rng.choice([1, 2, 4]), rng.choice([0, 1, 31, 32, 64, 96]), rng.choice([0, 1, 1, 2, 3])
        lanes = rng.choice([-1, -1, rng.getrandbits(32), 1 << rng.randrange(32)]) & 0xFFFFFFFF
        accesses.append((rng.random() < 0.5, lanes, size, start * size, stride * size))
    return accesses


def kernel_of(accesses):
    """A lane mixes what it loads into what it stores, and ends by storing that in `out`."""
    body = ".reg .b32 r, v; .reg .b64 a<8>; .reg .pred p; add.u32 v, i, 1;"
    for number, (is_store, lanes, size, start, stride) in enumerate(accesses):
        at = f"[a{number}+{start}]"
        body += f"mad.wide.u32 a{number}, i, {stride}, in; shr.u32 r, {lanes}, i; and.b32 r, r, 1; setp.ne.u32 p, r, 0;"
        body += f"@p st.global.u{8 * size} {at}, v;" if is_store else f"@p ld.global.u{8 * size} r, {at};"
        body += "mad.lo.u32 v, v, 33, r;"
    return Program(ptx_entry(body + "mad.wide.u32 out, i, 4, out; st.global.b32 [out], v;"))


def one_at_a_time(accesses, memory, order):
    memory, out = bytearray(memory), [0] * 32
    for lane in order:
        value = lane + 1
        for is_store, lanes, size, start, stride in accesses:
            at, word = start + lane * stride, lanes >> lane & 1
            if word and is_store:
                memory[at : at + size] = value.to_bytes(4, "little")[:size]
            elif word:
                word = int.from_bytes(memory[at : at + size], "little")
            value = (value * 33 + word) % 2**32
        out[lane] = value
    return bytes(memory), out


def test_any_accesses_to_global_memory():
    ways = set()
    for seed in range(200):
        rng = random.Random(seed)
        accesses, before = random_accesses(rng), rng.randbytes(BYTES)
        program = kernel_of(accesses)
        for schedule, order in enumerate([range(32), range(31, -1, -1)]):
            memory, out = np.frombuffer(bytearray(before), np.uint8), np.zeros(32, np.uint32)
            outcome = launch(program, 1, 32, settings={"schedule": schedule}, memory=memory, out=out)
            assert (memory.tobytes(), out.tolist()) == one_at_a_time(accesses, before, order), (accesses, schedule)
            ways.add(outcome.one_by_one)
    assert ways == {False, True}


def run(body, **settings):
    y = np.arange(1024, dtype=np.int32)
    source = 'extern "C" __global__ void k(int* y) { const int t = threadIdx.x;\n' + body + "}"
    return y, launch(cuda(source), 2, 32, y=y, settings=settings)


@pytest.mark.parametrize(
    "body",
    [
        "y[32 * blockIdx.x + t] *= 2;",
        "for (int i = 0; i < 8; ++i) y[256 * blockIdx.x + 8 * t + i] *= 2;",
        "y += 64 * blockIdx.x; const int next = y[t + 1]; __syncwarp(); y[t] = next;",
        "y[blockIdx.x] = 7;",
        "for (int i = 0; i < 3; ++i) atomicAdd(y + (t + i) % 4, 1);",
        "if (t == 0 && atomicAdd(y, 1) == 1) *y = 0;",
    ],
)
def test_lanes_that_keep_to_their_own_bytes_stay_together(body):
    assert not run(body)[1].one_by_one


def test_schedules_vary_the_order_of_atomics_in_different_instructions():
    body = "if (blockIdx.x == 0) for (int i = 0; i < 2; ++i) atomicExch(y + (t ^ i), t);"
    assert len({run(body, schedule=schedule)[0].tobytes() for schedule in range(2)}) == 2
    assert not run("atomicAdd(y + t % 3, 1);", schedule=1)[1].one_by_one


def test_lanes_that_take_turns_at_one_store_follow_the_schedule():
    body = """if (blockIdx.x) return;
        _Pragma("unroll 1") for (int i = 0; i < 32; ++i) if (t == (i * 7 & 31)) y[0] = t;"""
    assert [run(body, schedule=schedule)[0][0] for schedule in range(2)] == [31, 0]


def test_lanes_of_one_atomic_may_name_different_buffers():
    source = """extern "C" __global__ void k(int* x, int* y) {
      const int t = threadIdx.x;
      const int before = t == 2 ? *y : 0;
      int* chosen = t & 1 ? y : x;
      asm volatile("" : "+l"(chosen));
      if (t < 2) atomicAdd(chosen, 1);
      x[1 + t] = before;
    }"""
    x, y = np.zeros(4, np.int32), np.zeros(1, np.int32)
    launch(cuda(source), 1, 3, x=x, y=y)
    assert x[3] == 1


def test_what_was_done_before_a_rerun_is_undone():
    body = r"""if (t == 0) { atomicAdd(y + 900, 1); printf("%d", blockIdx.x); }
        __syncwarp();
        if (blockIdx.x) y[t] = y[t + 1];"""
    y, outcome = run(body, schedule=0)
    assert outcome.one_by_one
    assert (y[900], outcome.printed, y[:32].tolist()) == (902, "01", list(range(1, 33)))
    assert run(body, schedule=1)[0][:32].tolist() == [32] * 32


def test_a_register_of_lanes_that_wait_in_another_branch_is_kept():
    body = """y += 512 * blockIdx.x;
        long long kept = y[t] * 3ll;
        for (int i = 0; i < t % 5; ++i) {
          if (t & 1) kept += __popc(__activemask() >> t & 1);
          else kept = kept * y[t + 32] % 1009;
        }
        y[t + 64] = kept;"""
    wanted = [3 * t + t % 5 if t & 1 else 3 * t * (t + 32) ** (t % 5) % 1009 for t in range(32)]
    assert [run(body, schedule=schedule)[0][64:96].tolist() for schedule in range(3)] == [wanted] * 3


@pytest.mark.parametrize("between", [200, 1500, 9000])
@pytest.mark.parametrize("filler", ["z[i * 32 + t] = i;", "y[64 + (i * 7919 % n) * 32 + t] = i;"])
def test_the_order_of_lanes_counts_however_many_accesses_lie_between(between, filler):
    source = f"""extern "C" __global__ void k(int* y, int* z) {{
      const int t = threadIdx.x, n = {between};
      if (t == 0) y[0] = 1;
      _Pragma("unroll 1") for (int i = 0; i < n; ++i) {filler}
      asm volatile("" ::: "memory");
      if (t == 1) y[0] = 2;
    }}"""
    for schedule, last in enumerate([2, 1]):
        y, z = np.zeros((2, 64 + 32 * between), np.int32)
        launch(cuda(source), 1, 32, y=y, z=z, settings={"schedule": schedule})
        assert y[0] == last


def test_a_long_turn_of_lanes_that_keep_to_their_own_bytes_stays_together():
    source = """extern "C" __global__ void k(int* y) {
      _Pragma("unroll 1") for (int i = threadIdx.x; i < 32 * 9000; i += 32) y[i] += i;
    }"""
    y = np.ones(32 * 9000, np.int32)
    assert not launch(cuda(source), 1, 32, y=y).one_by_one
    assert (y == np.arange(y.size) + 1).all()
