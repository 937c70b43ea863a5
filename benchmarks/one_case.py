"""One `bound` case on the GPU: beside the test that people write by hand, and at ten times its rows."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from figures import PEER_CONTRACT, Figure

from contract.cases.case import Case, Origin, buffer_bytes
from contract.devices.machine import choose_machine
from contract.gates.checks import CHECKS
from contract.gates.harness import Harness, WorkerState
from contract.gates.jobs import Job, examine
from contract.runner.worker import open_device
from contract.spec.load import load_contract

QWEN3 = {"rows": 4096, "slots": 8, "experts": 128, "n": 1536, "k": 2048}
RUNS = 5


class BoundCase:
    """The inputs are made once, as the hand-written test is handed its own. Nothing else is remembered."""

    def __init__(self, rows: int) -> None:
        self.kernel = load_contract(PEER_CONTRACT).sets["experts"].kernels["bf16-prompt"]
        self.case = Case(QWEN3 | {"rows": rows}, self.kernel.defaults, Origin.SERVED)
        self.state = WorkerState(open_device(choose_machine("cuda"), True), lambda launch, **_: None)

    def __call__(self) -> None:
        self.state.large_runs.clear()
        self.state.judged.clear()
        outcome = examine(self.state, self.kernel, Job(CHECKS["bound"], self.case))
        assert outcome.status == "held", outcome

    def bytes_beyond_the_buffers(self) -> int:
        import cupy

        pool, allocate, peak = cupy.get_default_memory_pool(), cupy.cuda.get_allocator(), 0

        def allocate_and_look(size: int) -> Any:
            nonlocal peak
            memory = allocate(size)
            peak = max(peak, pool.used_bytes())
            return memory

        with cupy.cuda.using_allocator(allocate_and_look):
            self()
        return peak - buffer_bytes(self.kernel, self.case.values)


def hand_written_test(x: Any, w: Any, ids: Any, y: Any) -> None:
    import torch

    wanted = torch.empty(y.shape, dtype=torch.float64, device=y.device)
    for expert in range(len(w)):
        rows, slots = (ids == expert).nonzero(as_tuple=True)
        wanted[rows, slots] = x[rows].double() @ w[expert].double().T
    torch.testing.assert_close(y.double(), wanted, atol=2e-2, rtol=1e-2)


def median_seconds(work: Callable[[], None], runs: int = RUNS) -> float:
    """After one run to warm up. Both tests end by reading a verdict, which waits for the GPU."""
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def against_a_hand_written_test() -> Iterator[Figure]:
    import torch

    bound = BoundCase(QWEN3["rows"])
    ours = median_seconds(bound)
    harness = Harness(bound.state, bound.kernel, bound.case)
    inputs = harness.inputs()
    tensors = inputs.tensors | harness.run(inputs)
    types = {"x": torch.bfloat16, "w": torch.bfloat16, "ids": torch.int32, "y": torch.bfloat16}
    on_host = [torch.from_numpy(tensors[name].to_host().parts[""]).view(type) for name, type in types.items()]
    on_gpu = [tensor.cuda() for tensor in on_host]
    gpu, host = (
        median_seconds(lambda: hand_written_test(*on_gpu)),
        median_seconds(lambda: hand_written_test(*on_host), 1),
    )
    title = "one `bound` case at 4,096 tokens"
    detail = f"{ours * 1e3:.1f} ms against {gpu * 1e3:.1f}"
    yield Figure(f"{title}: time, against a hand-written test on the GPU", ours / gpu, "x", detail, at_most=3)
    detail = f"against {host:.2f} s on {torch.get_num_threads()} threads"
    yield Figure(f"{title}: speed, against that test on the host", host / ours, "x", detail, at_least=30)


def ten_times_the_rows() -> Iterator[Figure]:
    def measure(rows: int) -> tuple[float, int]:
        bound = BoundCase(rows)
        return median_seconds(bound), bound.bytes_beyond_the_buffers()

    (short, least), (long, most) = measure(QWEN3["rows"]), measure(10 * QWEN3["rows"])
    detail = f"{long * 1e3:.0f} ms against {short * 1e3:.1f}"
    yield Figure("ten times the rows: time", long / short, "x", detail, at_most=12)
    # The reference works on blocks of rows, and the shorter case does not quite fill one.
    detail = f"{most / 1e9:.2f} GB against {least / 1e9:.2f}"
    yield Figure("ten times the rows: GPU memory beyond the kernel's buffers", most / least, "x", detail, at_most=1.5)
