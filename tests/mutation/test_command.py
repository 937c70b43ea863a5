import json
import re
import signal
import subprocess

import pytest

from tests.support import BACKENDS, COMMAND, SCALE_CU, kernelgate, write_project

# With one block of rows at a time, `spare` is never read, and no input is below the guard.
GUARDED = """
namespace {
__device__ float times(float a, float b, int spare) { return a * b; }
}
extern "C" __global__ void scale(const float* x, const float* w, float* y, int n) {
  if (n < 1) return;
  const unsigned first = blockIdx.x * n;
  for (int i = threadIdx.x; i < n; i += 4) y[first + i] = times(x[first + i], w[i], 7);
}
"""
QUICK = ["--check", "bound", "--check", "guards"]
# An endless loop of four threads takes the emulator about ten seconds to reach its step limit.
SOON = {"cpu": ["--timeout", "2"], "cuda": []}


def mutate(folder, *arguments, backend="cpu"):
    options = ["--backend", backend, "--jobs", 1, "--json", "mutants.json", *QUICK, *SOON[backend]]
    ran = kernelgate(folder, "mutate", *options, *arguments)
    if ran.code != 2:
        ran.report = json.loads((folder / "mutants.json").read_text())
    return ran


def fate_of(ran, after):
    return next(mutant["status"] for mutant in ran.report["mutants"] if after in mutant["after"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_mutants_are_caught_missed_or_equivalent(tmp_path, backend):
    listed = {"file": "kernel.cu", "replace": {"n < 1": ["n < 0", "false"]}, "reason": "n is at least 1"}
    write_project(tmp_path, files={"kernel.cu": GUARDED}, equivalent=[listed])
    ran = mutate(tmp_path, "--compare-usual", backend=backend)
    assert ran.code == 1, ran
    fates = {after: fate_of(ran, after) for after in ("a + b", "n <= 1", "w[i], 8", "n < 0", "if (false)", "i += 3")}
    assert list(fates.values()) == ["caught", "caught", "equivalent", "equivalent", "equivalent", "missed"]
    assert "\n+  for (int i = threadIdx.x; i < n; i += 3)" in ran.stdout
    counts = re.fullmatch(
        r"MUTANTS demo: (\d+) tried, (\d+) caught, (\d+) missed, (\d+) equivalent, (\d+) unviable; selected by .*",
        ran.summary,
    )
    tried, *parts = map(int, counts.groups())
    assert tried == sum(parts) == len(ran.report["mutants"])
    edge = next(mutant for mutant in ran.report["mutants"] if "n <= 1" in mutant["after"])
    assert edge["usual"]
    assert not any(edge["usual"].values())


def test_only_the_missed_are_tried_again_after_the_contract_has_grown(tmp_path):
    one_size = {"scale": {"shapes": [{"rows": 3, "n": 4}], "dims": None}}
    before = mutate(write_project(tmp_path, one_size, files={"kernel.cu": GUARDED}))
    assert fate_of(before, "n <= 1") == "missed"
    (tmp_path / "mutants.json").rename(tmp_path / "before.json")
    after = mutate(write_project(tmp_path, files={"kernel.cu": "// moved\n" + GUARDED}), "--missed-in", "before.json")
    assert [m["after"] for m in after.report["mutants"]] == [
        m["after"] for m in before.report["mutants"] if m["status"] == "missed"
    ]
    assert fate_of(after, "n <= 1") == "caught"
    assert after.summary.endswith("--missed-in before.json")


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ({"kernels": []}, "not a report written by `mutate --json`"),
        ({"mutants": [7]}, "not a report written by `mutate --json`"),
        ({"mutants": [{"status": "caught"}]}, "lists no missed mutant"),
        ({"mutants": [dict.fromkeys(["set", "file", "before", "after", "status"], "missed")]}, "none of the mutants"),
    ],
)
def test_a_report_that_selects_nothing_is_an_error(tmp_path, report, words):
    write_project(tmp_path, files={"old.json": json.dumps({"version": 1} | report)})
    ran = mutate(tmp_path, "--missed-in", "old.json")
    assert ran.code == 2
    assert words in ran.stderr


def test_a_failing_kernel_is_not_mutated(tmp_path):
    ran = mutate(write_project(tmp_path, files={"kernel.cu": SCALE_CU.replace("w[i]", "w[0]")}))
    assert ran.code == 2
    assert "must pass before" in ran.stderr
    assert "MUTANTS" not in ran.stdout


def test_a_stale_equivalent_entry_is_an_error(tmp_path):
    ran = mutate(write_project(tmp_path, equivalent=[{"file": "kernel.cu", "replace": {"gone": "x"}, "reason": "r"}]))
    assert ran.code == 2
    assert re.search(r"contract.yaml:\d+: 'gone' is found 0 times", ran.stderr)


def test_an_interrupted_run_resumes(tmp_path):
    write_project(tmp_path, files={"kernel.cu": GUARDED})
    command = [*COMMAND, "mutate", "--backend", "cpu", "--jobs", "1", *QUICK, *SOON["cpu"]]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("MISSED"))
        process.send_signal(signal.SIGINT)
    resumed = mutate(tmp_path)
    assert re.search(r"; [1-9]\d* were done before", resumed.stdout)
    afresh = mutate(tmp_path)
    assert "done before" not in afresh.stdout
    assert resumed.report == afresh.report


def test_an_unused_constant_is_no_code_even_where_another_name_holds_its_own(tmp_path):
    source = "constexpr int kStep = 16;\nconstexpr int kSteps = 64 / kStep;\n" + SCALE_CU.replace(
        "blockDim.x)", "kSteps)"
    )
    ran = mutate(write_project(tmp_path, files={"kernel.cu": source}))
    assert fate_of(ran, "constexpr int kStep = 15;") == "equivalent"
    assert fate_of(ran, "constexpr int kStep = 17;") != "equivalent"
