"""Races in shared memory, and reads of what was never written."""

import random

import numpy as np
import pytest

from contract.emulator import Program

from ..harness import cuda, launch, ptx_entry

PRELUDE = """#define SHARED(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define COPY(to, from) asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: SHARED(to), "l"(from) : "memory")
#define PTX(text) asm volatile(text ::: "memory")
#define COMMIT PTX("cp.async.commit_group;")
#define WAIT(groups) PTX("cp.async.wait_group " #groups ";")
#define THEN PTX("")
#define WIDE(to, v) asm volatile("st.shared.v4.b32 [%0], {%1, %1, %1, %1};" :: SHARED(to), "r"(v) : "memory")
extern "C" __global__ void k(int* y) { __shared__ __align__(16) int s[64]; const int t = threadIdx.x;
"""
FILL = "s[t] = t; __syncthreads();"
HALF = "0xffffu << (t & 16)"

# Each has a race unless the text in brackets is there.
ORDERINGS = {
    "read after write": "s[t] = t; [[__syncthreads();]] y[t] = s[63 - t];",
    "write after read": FILL + "y[t] = s[63 - t]; [[__syncthreads();]] s[t] = 99; __syncthreads(); y[t] += s[0];",
    "write after write": "if (!t) s[0] = 1; [[__syncthreads();]] if (t == 40) s[0] = 2; __syncthreads(); *y = *s;",
    "one of many readers": FILL + "y[t] = s[0]; __syncwarp(); [[__syncthreads();]] if (t == 63) s[0] = 5;",
    "within a warp": "s[t] = t; [[__syncwarp();]] y[t] = s[t ^ 1];",
    "a shuffle orders no write": "s[t] = t; y[t] = __shfl_xor_sync(~0u, t, 1); [[__syncwarp();]] y[t] += s[t ^ 1];",
    "across warps": "s[t] = t; __syncwarp(); [[__syncthreads();]] y[t] = s[t ^ 32];",
    "across half-warps": f"s[t] = t; __syncwarp({HALF}); [[__syncwarp(0x10001u << t % 16);]] y[t] = s[t ^ 17];",
    "bytes": "((char*)s)[t] = t; [[__syncthreads();]] y[t] = s[t % 16];",
    "16 bytes over a word being read": FILL + "y[t] = s[63 - t]; [[__syncthreads();]] if (t < 16) WIDE(s + 4 * t, 99);",
    "a word of 16 bytes being written": FILL
    + "if (t < 16) WIDE(s + 4 * t, 99); [[__syncthreads();]] y[t] = s[63 - t];",
    "16 bytes over a byte being written": "if (t == 40) ((char*)s)[13] = 1; [[__syncthreads();]] if (!t) WIDE(s, 0);",
    "16 bytes over a copy in flight": "COPY(s + t, y + t); COMMIT; [[WAIT(0);]] __syncthreads(); if (!t) WIDE(s, 0);",
    "atomics, then a read": FILL + "atomicAdd(s, 1); [[__syncthreads();]] y[t] = s[0];",
    "a copy and its wait": "COPY(s + t, y + t); COMMIT; [[WAIT(0);]] y[t] = s[t];",
    "a wait that leaves the copy": "COPY(s + t, y + t); COMMIT; [[COMMIT;]] WAIT(1); __syncthreads(); y[t] = s[t];",
    "another thread's copy": 'COPY(s + t, y + t); PTX("cp.async.wait_all;"); [[__syncthreads();]] y[t] = s[63 - t];',
    "a copy over a read": FILL
    + 'int v = s[63 - t]; [[__syncthreads();]] COPY(s + t, y + t); PTX("cp.async.wait_all;"); y[t] = v;',
    "a copy over another": "COPY(s + t, y + t); COMMIT; [[WAIT(0);]] y[t] = t; COPY(s + t, y + t); COMMIT; WAIT(0);",
    "a copy over another lane's": "y[t] = t; if (t == 2) COPY(s, y + 2); COMMIT; __syncwarp();"
    "[[WAIT(0); __syncwarp();]] if (t == 3) COPY(s, y + 3); COMMIT; __syncwarp(); WAIT(0);",
    "a named barrier": 's[t] = t; if (t < 32) PTX("bar.sync 1, 32;"); [[PTX("bar.sync 2, 64;");]] y[t] = s[t ^ 32];',
    "a flag": FILL + "volatile int* flag = s; if (t == 0) { s[1] = 7; [[__threadfence_block();]] *flag = 1; }"
    "if (t == 32) { while (!*flag) {} __threadfence_block(); y[0] = s[1]; }",
}
HARMLESS = {
    "the same value from all": "s[0] = 7; THEN; y[t] = s[0];",
    "a flag raised by many": "if (t == 0) s[0] = 0; __syncthreads(); if (t % 3) s[0] = 1; __syncthreads(); *y = *s;",
    "a compare-and-swap loop": FILL + "int old = s[0], seen;"
    "do { seen = old; old = atomicCAS(s, seen, max(seen, t)); } while (old != seen); __syncthreads(); *y = *s;",
    "neighbouring bytes": "((char*)s)[t] = t; __syncthreads(); y[t] = s[t % 16];",
    "a read, a shuffle, a write": FILL + "int v = __shfl_xor_sync(~0u, s[t ^ 1], 1); s[t] = v + 1; THEN; y[t] = s[t];",
    "the same copy from all": 'COPY(s, y + 64); PTX("cp.async.wait_all;"); __syncthreads(); y[t] = s[0];',
}


def run(body, **settings):
    y = np.full(65, 1000, np.int32)
    return y, launch(cuda(PRELUDE + body + "}"), 1, 64, y=y, settings=settings).faults


@pytest.mark.parametrize("name", ORDERINGS)
def test_a_race_is_found_in_every_schedule_and_its_fix_is_accepted(name):
    before, fix, after = ORDERINGS[name].replace("[[", "]]").split("]]")
    for schedule in range(4):
        assert "race" in {fault.kind for fault in run(f"{before} THEN; {after}", schedule=schedule)[1]}
        assert run(before + fix + after, schedule=schedule)[1] == ()


@pytest.mark.parametrize("name", HARMLESS)
def test_no_false_alarm(name):
    assert [run(HARMLESS[name], schedule=schedule)[1] for schedule in range(4)] == [()] * 4


def test_a_race_names_both_lines_and_both_threads():
    _, (fault,) = run("if (t == 1) s[3] = y[0];\nTHEN; if (t == 2) y[1] = s[3];")
    assert fault.source == "kernel.cu:10"
    assert "races with the write by thread (1, 0, 0)" in fault.message
    assert "kernel.cu:9" in fault.message
    assert "thread (2, 0, 0) of block (0, 0, 0)" in fault.message


def test_unwritten_memory_holds_the_given_byte_and_is_reported():
    body = "if (t < 63) s[t] = 0; __syncthreads(); y[t] = s[t];"
    y, (fault,) = run(body, shared_byte=0x22)
    assert (y[63], fault.kind) == (0x22222222, "unwritten shared")
    assert "offset 252 of shared `s`" in fault.message
    assert run(body, watch_shared=False)[1] == ()


def test_a_block_does_not_inherit_shared_memory():
    program, y = (
        cuda(PRELUDE + "if (blockIdx.x == 0) s[t] = 5; __syncthreads(); y[t] = s[t]; }"),
        np.zeros(64, np.int32),
    )
    (fault,) = launch(program, 2, 64, y=y).faults
    assert "block (1, 0, 0)" in fault.message
    assert (y == -1).all()


def test_a_copy_lands_only_at_its_wait():
    y, _ = run(FILL + 'COPY(s + t, y + 64); y[t] = s[t]; PTX("cp.async.wait_all;"); y[t] += s[t];')
    assert y[:64].tolist() == list(range(1000, 1064))


UPDATES = """extern "C" __global__ void k(int* y, int cells, int amount) {
  y[(blockIdx.x * blockDim.x + threadIdx.x) % cells] += amount;
}
extern "C" __global__ void in_turns(int* y) {
  for (int turn = 0; turn < blockDim.x; ++turn) {
    if (threadIdx.x == turn) y[blockIdx.x] += 1;
    __syncthreads();
  }
}
extern "C" __global__ void locked(int* y) {
  while (atomicCAS(y + 1, 0, 1)) {}
  __threadfence();
  *y += 1;
  __threadfence();
  atomicExch(y + 1, 0);
}"""


@pytest.mark.parametrize(
    ("cells", "amount", "wording"),
    [(128, 1, None), (1, 0, None), (40, 1, "with no barrier between them"), (64, 1, "of another block")],
)
def test_plain_updates_of_one_global_word_race(cells, amount, wording):
    y = np.zeros(128, np.int32)
    faults = launch(cuda(UPDATES), 2, 64, y=y, cells=np.int32(cells), amount=np.int32(amount)).faults
    assert [(fault.kind, wording in fault.message) for fault in faults] == [("race", True)] * bool(wording)


@pytest.mark.parametrize(("entry", "sums"), [("in_turns", [64, 64]), ("locked", [128, 0])])
def test_ordered_updates_of_a_global_word_do_not_race(entry, sums):
    y = np.zeros(2, np.int32)
    assert launch(cuda(UPDATES), 2, 64, entry=entry, y=y).faults == ()
    assert y.tolist() == sums


LAST_BLOCK = """extern "C" __global__ void k(int* y, int* parts, unsigned* count) {
  __shared__ bool is_last;
  parts[blockIdx.x * blockDim.x + threadIdx.x] = 1;
  BEFORE
  if (threadIdx.x == 0) {
    TICKET
    is_last = ticket == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  for (int block = 0; block < gridDim.x; ++block) y[threadIdx.x] += parts[block * blockDim.x + threadIdx.x];
}"""
RELAXED_TICKET = "unsigned ticket = atomicAdd(count, 1);"
RELEASING_TICKET = 'unsigned ticket; asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(ticket) : "l"(count));'


@pytest.mark.parametrize("schedule", [0, 1, 2])
@pytest.mark.parametrize(
    ("before", "ticket", "races"),
    [
        ("__threadfence(); __syncthreads();", RELAXED_TICKET, False),
        ("__syncthreads();", "__threadfence();" + RELAXED_TICKET, False),
        ("__syncthreads();", RELEASING_TICKET, False),
        ("__threadfence();", RELAXED_TICKET, True),
        ("__syncthreads();", RELAXED_TICKET, True),
        ("__syncthreads();", RELAXED_TICKET + "__threadfence();", True),
        ("", RELEASING_TICKET, True),
    ],
)
def test_a_block_releases_its_writes_before_it_signals(before, ticket, races, schedule):
    source = LAST_BLOCK.replace("BEFORE", before).replace("TICKET", ticket)
    y, parts, count = np.zeros(64, np.int32), np.zeros(3 * 64, np.int32), np.zeros(1, np.uint32)
    faults = launch(cuda(source), 3, 64, settings={"schedule": schedule}, y=y, parts=parts, count=count).faults
    assert {(fault.kind, "__threadfence" in fault.message) for fault in faults} == (
        {("race", True)} if races else set()
    )
    assert (y == 3).all()


def random_program(rng):
    """Barriers, and loads and stores by whole warps. Thread t takes piece `start + (t ^ flip)`."""
    steps = []
    for _ in range(rng.randrange(3, 8)):
        warps, size = rng.choice([(0,), (1,), (2,), (0, 1, 2)]), rng.choice([4, 8, 16, 16])
        access = rng.choice(["ld", "ld", "st"]), warps, size, rng.choice([0, 0, 31]), rng.choice([0, 0, 1, 32, 64])
        steps += [None] * (rng.random() < 0.5) + [access]
    return [("st", (0, 1, 2), 16, 0, 0), ("st", (0, 1, 2), 16, 96, 0), None, *steps]


def has_race(steps):
    touched = {}
    for step in steps:
        if step is None:
            touched.clear()
            continue
        name, warps, size, start, flip = step
        for thread in (32 * warp + lane for warp in warps for lane in range(32)):
            first = (start + (thread ^ flip)) * size
            for word in range(first, first + size, 4):
                earlier = touched.setdefault(word, set())
                if any(other != thread and "st" in (name, kind) for other, kind in earlier):
                    return True
                earlier.add((thread, name))
    return False


def ptx_of(steps):
    """No two stores write the same value, since that would be no race."""
    body = ".shared .align 16 .b8 s[3072]; .reg .b32 r, a, v<4>; .reg .pred p; mov.u32 i, %tid.x;"
    for number, step in enumerate(steps):
        if step is None:
            body += "bar.sync 0;"
            continue
        name, warps, size, start, flip = step
        body += f"shr.u32 r, i, 5; shr.u32 r, {sum(1 << w for w in warps)}, r; and.b32 r, r, 1; setp.ne.u32 p, r, 0;"
        body += f"mov.u32 a, s; xor.b32 r, i, {flip}; mad.lo.u32 a, r, {size}, a; add.u32 r, i, {100 * number};"
        words = [f"v{index}" if name == "ld" else "r" for index in range(size // 4)]
        operands = [f"{{{', '.join(words)}}}", f"[a+{start * size}]"][:: 1 if name == "ld" else -1]
        body += f"@p {name}.shared{f'.v{len(words)}' * (size > 4)}.b32 {', '.join(operands)};"
    return ptx_entry(body)


def test_any_accesses_by_whole_warps_race_exactly_where_no_barrier_parts_them():
    verdicts = set()
    for seed in range(150):
        steps = random_program(random.Random(seed))
        program, unused = Program(ptx_of(steps)), np.zeros(1, np.uint32)
        for schedule in range(2):
            faults = launch(program, 2, 96, settings={"schedule": schedule}, memory=unused, out=unused).faults
            assert {fault.kind for fault in faults} == ({"race"} if has_race(steps) else set()), (steps, schedule)
        verdicts.add(has_race(steps))
    assert verdicts == {False, True}
