"""When a red outcome counts as a catch. The workers are stood in for, since the faults here are the machine's."""

import pytest

from contract.compile.code import Code, describe_code
from contract.compile.modules import build_module
from contract.devices.failures import Cause
from contract.devices.machine import CPU
from contract.gates.checklist import KernelChecklist
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding, Outcome, Status
from contract.gates.scope import Scope
from contract.mutation.mutants import Mutant
from contract.mutation.trial import CODE, Baseline, entries_by_job, try_mutant
from contract.runner.scheduler import Runner
from contract.spec.load import load_contract
from contract.spec.sources import read_source
from tests.support import SCALE_CU, write_project

DOUBTFUL = {
    "a time-out": ("timeout", lambda job: job.check == "bound"),
    "a GPU-sized case": ("result", lambda job: job.needs_gpu),
    "a sanitized case": ("result", lambda job: job.case.sanitizer),
}


def fate_when(tmp_path, cause, is_red, times):
    kernel = load_contract(write_project(tmp_path) / "contract.yaml").sets["demo"].kernels["scale"]
    mutant = Mutant("demo", kernel.source.main, 0, 0, " ", "constant", SCALE_CU, (kernel,))
    baseline = Baseline(
        Scope(tuple(CHECKS), 0, True, sanitize=True), {kernel: Code("a", "a", frozenset())}, {kernel: []}, {}
    )
    script, outcome, red_kernels = try_mutant(mutant, baseline), None, []
    while True:
        try:
            planted, job = script.send(outcome)
        except StopIteration as stop:
            return stop.value.status, red_kernels
        outcome = Outcome(Status.HELD, answer=Code("b", "b", frozenset()))
        if job.task is not CODE and is_red(job) and len(red_kernels) < times:
            red_kernels.append(planted)
            outcome = Outcome(Status.FAILED, findings=(Finding(job.check, job.case, "", job.check, Cause(cause)),))


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_a_doubtful_red_counts_only_when_a_fresh_run_repeats_it(tmp_path, kind):
    assert fate_when(tmp_path, *DOUBTFUL[kind], times=1)[0] == "missed"
    status, red_kernels = fate_when(tmp_path, *DOUBTFUL[kind], times=2)
    assert (status, len(set(red_kernels))) == ("caught", 2)


def test_a_wrong_result_at_a_small_shape_counts_at_once(tmp_path):
    assert fate_when(tmp_path, "result", lambda job: job.check == "bound", times=1)[0] == "caught"


def test_only_the_jobs_that_use_a_changed_entry_are_run_again(tmp_path):
    launcher = """
        def launch(module, x, w, y, rows, n):
            module.launch("single" if rows == 1 else "scale", grid=rows, block=4, args=(x, w, y, n))
    """
    text = SCALE_CU + SCALE_CU.replace("void scale", "void single").replace("* w[i]", "* w[i + 0]")
    write_project(tmp_path, {"k": {"launch": "launch.py:launch"}}, files={"kernel.cu": text, "launch.py": launcher})
    kernel = load_contract(tmp_path / "contract.yaml").sets["demo"].kernels["k"]
    checklist = KernelChecklist(kernel, Scope(("bound", "inputs", "rows"), 0, False))
    code = describe_code(build_module(kernel.source, ["scale", "single"], "sm_90"))
    at, tried = text.index("w[i + 0]"), []

    def noting_jobs(script):
        outcome = None
        try:
            while True:
                tried.append(script.send(outcome))
                outcome = yield tried[-1]
        except StopIteration as stop:
            return stop.value

    with Runner(CPU, 1) as runner:
        list(runner.run([checklist]))
        baseline = Baseline(checklist.scope, {kernel: code}, {kernel: []}, {}, {kernel: entries_by_job(checklist)})
        harmless, bug = (
            Mutant("demo", kernel.source.main, at, at + 8, new, "index", text, (kernel,))
            for new in ("w[i % n]", "w[0]")
        )
        assert [result.status for _, result in runner.drive([(0, try_mutant(bug, baseline))])] == ["caught"]
        assert [result.status for _, result in runner.drive([(0, noting_jobs(try_mutant(harmless, baseline)))])] == [
            "missed"
        ]
    # `rows` also runs single rows of its larger cases.
    assert {(job.check, job.case.rows == 1) for _, job in tried[1:]} == {
        ("bound", True),
        ("inputs", True),
        ("rows", False),
    }


@pytest.mark.parametrize(
    ("shared", "in_first", "unchanged"),
    [
        ("", "*y = 1", {"first"}),
        ("__device__ int table[2] = {1, 2};", "*y = table[*y]", {"first"}),
        ("__constant__ int table[2] = {1, VALUE};", "*y = table[*y]", set()),
        ("__device__ int table[2] = {1, VALUE};", "*y = table[*y]", set()),
        ("__device__ __noinline__ int f(int a) { return a * VALUE; }", "*y = f(*y)", set()),
        ("__device__ int state;\n#define STATE state", "*y = state", set()),
        (
            "__device__ int state;\n#define STATE state\n__device__ __noinline__ int f() { return state; }",
            "*y = f()",
            set(),
        ),
    ],
)
def test_an_entry_is_unchanged_only_if_all_that_it_can_see_is(tmp_path, shared, in_first, unchanged):
    def code(value):
        target = "STATE" if "STATE" in shared else "*y"
        entries = [f"first(int* y) {{ {in_first}; }}", f"second(int* y) {{ {target} = VALUE; }}"]
        lines = [f"#define VALUE {value}", shared, *(f'extern "C" __global__ void {each}' for each in entries)]
        (tmp_path / "k.cu").write_text("\n".join(lines))
        return describe_code(build_module(read_source(tmp_path / "k.cu"), ["first", "second"], "sm_90"))

    assert code(3).entries_unchanged_in(code(5)) == unchanged
