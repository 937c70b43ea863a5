import shutil
import subprocess

import pytest
import yaml

from tests.support import ROOT

WORKFLOW = ROOT / "examples" / "github-workflow.yml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]


def step(job, name):
    return next(each for each in JOBS[job]["steps"] if each.get("name") == name)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_it():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_gpu_job_is_the_cpu_job_on_another_backend():
    cpu, cuda = (step(job, "Check the contract")["run"] for job in ("cpu", "cuda"))
    assert cuda == cpu.replace("--backend cpu", "--backend cuda") != cpu
    assert step("cuda", "Show the receipt") == step("cpu", "Show the receipt")


def test_a_run_that_fails_still_reaches_the_job_summary(installed, tmp_path):
    (tmp_path / "venv").symlink_to(installed.folder)
    (tmp_path / "contract.yaml").write_text("version: 2\n")
    variables = 'export RUNNER_TEMP="$PWD" CONTRACT=contract.yaml GITHUB_STEP_SUMMARY=summary\n'
    assert installed.shell(variables + step("cpu", "Check the contract")["run"], tmp_path).code == 2
    assert step("cpu", "Show the receipt")["if"] == "${{ !cancelled() }}"
    assert installed.shell(variables + step("cpu", "Show the receipt")["run"], tmp_path).code == 0
    summary = (tmp_path / "summary").read_text()
    assert summary.startswith("## Kernelgate: NO VERDICT") and "contract.yaml:1" in summary
