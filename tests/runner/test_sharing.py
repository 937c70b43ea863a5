"""Workers share GPUs and their memory. Stand-in workers answer at once, and keep their own accounts."""

import itertools
import math
import os
from dataclasses import replace
from multiprocessing import Pipe

import pytest

from contract.devices.machine import CPU, Machine, first_with_its_kind
from contract.gates.findings import Outcome, Status
from contract.runner import worker_pool
from contract.runner.scheduler import Runner, ask
from contract.runner.selection import Selection
from contract.runner.worker_pool import REST
from contract.spec.load import load_contract
from tests.support import write_project

GPU = Machine("cuda", "Card", "sm_90", gpus=("0",), memory=24 * 10**9)
SERVED = [{"rows": 1 << power, "n": n} for power in (10, 14, 17) for n in (1024, 2048, 3072)]


class Farm:
    """Records every start, with what the workers on that GPU may then be holding."""

    def __init__(self, monkeypatch, cores, answer=lambda job, size: Outcome(Status.HELD)):
        self.starts, self.holdings, self.workers, self.alive = [], [], [], []
        farm = self

        class StandIn:
            next_look, is_alive, kernel, job = 0, True, None, None

            def __init__(self, machine, timeout, setup):
                self.setup, self.holds, self.jobs = setup, 0, []
                self.connection, self.other_end = Pipe()
                farm.workers.append(self)

            def start(self, kernel, job, size):
                self.kernel, self.job, self.size = kernel, job, size
                self.jobs.append(job)
                self.holds = max(self.holds, size if job.needs_gpu else 0)
                farm.starts.append((self.setup, kernel.name, job))
                farm.holdings.append([each.holds for each in farm.workers if each.holds and each.setup == self.setup])
                farm.alive.append(sum(each.is_alive for each in farm.workers))
                self.other_end.send(answer(job, size))

            def poll(self):
                self.holds = self.size if self.job.needs_gpu else 0
                return self.connection.recv()

            def stop(self):
                self.holds, self.is_alive = 0, False

            wait = stop

        monkeypatch.setattr(worker_pool, "Worker", StandIn)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores))


@pytest.fixture
def checklists(tmp_path):
    write_project(tmp_path, {f"k{index}": {"served": SERVED} for index in range(12)})
    return Selection().checklists(load_contract(tmp_path / "contract.yaml"), 0, GPU)


def run_all(machine, checklists, jobs=None):
    with Runner(machine, jobs) as pool:
        assert len(list(pool.run(checklists))) == len(checklists)
    assert {outcome.status for checklist in checklists for outcome in checklist.outcomes.values()} == {"held"}
    assert all(len(checklist.outcomes) == len(checklist.jobs) for checklist in checklists)


def test_large_cases_run_together_only_while_they_fit(monkeypatch, checklists):
    farm = Farm(monkeypatch, cores=16)
    run_all(GPU, checklists)
    together = [sum(sizes) for sizes in farm.holdings if len(sizes) > 1]
    assert together
    assert max(together) <= GPU.memory / 2
    assert any(job.task is REST for _, _, job in farm.starts)


def test_a_job_that_waits_for_memory_outlives_a_worker_that_quits_while_it_rests(monkeypatch, checklists):
    def answer(job, size):
        rests.extend([job] * (job.task is REST))
        assert len(rests) < 10_000, "a job was lost, and the run does not end"
        return Outcome(Status.NOT_RUN, needs_a_fresh_worker=True) if job.task is REST else Outcome(Status.HELD)

    rests = []
    Farm(monkeypatch, cores=16, answer=answer)
    run_all(GPU, checklists)
    assert rests


def test_a_gpus_idle_workers_leave_while_the_last_jobs_run(monkeypatch, tmp_path):
    write_project(tmp_path, {f"k{index}": {} for index in range(3)})
    farm = Farm(monkeypatch, cores=8)
    run_all(GPU, Selection().checklists(load_contract(tmp_path / "contract.yaml"), 0, GPU))
    assert farm.alive[-1] < max(farm.alive) - 2
    assert not any(each.is_alive for each in farm.workers)


def test_a_case_that_needs_all_the_memory_is_not_kept_out_by_smaller_ones(monkeypatch, checklists):
    checklist = checklists[0]
    served = [job for job in checklist.jobs if job.case.origin == "served" and job.check == "bound"]
    wide = next(job for job in checklist.jobs if job.check == "wide" and job.needs_gpu)

    def script(jobs):
        for job in jobs:
            yield checklist.kernel, job

    farm = Farm(monkeypatch, cores=2)
    with Runner(GPU) as pool:
        list(pool.drive([("small", script(served * 20)), ("wide", script([wide]))]))
    assert [job for _, _, job in farm.starts].index(wide) < len(served)


def test_an_oversized_case_runs_last_without_the_idle_workers(monkeypatch, tmp_path):
    served = [{"rows": 1 << 10, "n": n} for n in range(8, 400, 8)]
    kernels = {"big": {"served": served, "scratch": {"t": "f32[rows, n]"}}, "other": {}}
    contract = load_contract(write_project(tmp_path, kernels) / "contract.yaml")
    farm = Farm(monkeypatch, cores=8)
    run_all(replace(GPU, memory=32 * 10**9), Selection().checklists(contract, 0, GPU))
    wide = [(name, job.check) if job.needs_gpu else None for _, name, job in farm.starts].index(("big", "wide"))
    assert wide > 0.9 * len(farm.starts)
    assert farm.alive[wide] == 1 < max(farm.alive)


def test_a_worker_takes_every_form_at_one_large_input_without_a_break(monkeypatch, tmp_path):
    """So they share its tensors and its reference, though each needs a little more memory than the last."""
    served = [{"rows": 1 << 17, "n": n} for n in (1024, 2048, 3072)]
    forms = {
        f"k{size}": {"served": served, "params": {"form": size}, "scratch": {"t": f"f32[{size}]"}} for size in (1, 2, 3)
    }
    contract = load_contract(write_project(tmp_path, forms) / "contract.yaml")
    farm = Farm(monkeypatch, cores=4)
    run_all(GPU, Selection(checks=("bound", "exact")).checklists(contract, 0, GPU))
    inputs = [
        each
        for worker in farm.workers
        for each, _ in itertools.groupby(job.needs_gpu and job.case.but(params={}).id for job in worker.jobs)
        if each
    ]
    assert len(inputs) == len(set(inputs)) == 9


def test_scripts_share_the_memory_too(monkeypatch, checklists):
    def script(checklist):
        for job in checklist.jobs:
            yield checklist.kernel, job
        return checklist.kernel.name

    farm = Farm(monkeypatch, cores=16)
    with Runner(GPU) as pool:
        assert len(dict(pool.drive((checklist, script(checklist)) for checklist in checklists))) == len(checklists)
    assert max(sum(sizes) for sizes in farm.holdings if len(sizes) > 1) <= GPU.memory / 2


def test_a_case_that_lacks_memory_in_company_is_run_again_alone(monkeypatch, checklists):
    def answer(job, size):
        return (
            Outcome(Status.NOT_RUN, lacked_memory=True) if job.needs_gpu and size < math.inf else Outcome(Status.HELD)
        )

    farm = Farm(monkeypatch, cores=4, answer=answer)
    run_all(GPU, checklists)
    assert all(sizes == [math.inf] for sizes in farm.holdings if math.inf in sizes)


@pytest.mark.parametrize(("is_shareable", "jobs", "contexts"), [(True, None, 16), (False, None, 2), (False, 6, 2)])
def test_work_spreads_over_the_gpus_and_the_other_workers_only_compile(
    monkeypatch, checklists, is_shareable, jobs, contexts
):
    farm = Farm(monkeypatch, cores=24)
    run_all(replace(GPU, gpus=("GPU-a", "3"), is_shareable=is_shareable), checklists, jobs)
    assert {setup.gpu for setup, _, job in farm.starts if job.needs_gpu} == {"GPU-a", "3"}
    assert sum(worker.setup.launches for worker in farm.workers) == contexts
    assert {job.check for setup, _, job in farm.starts if not setup.launches} == {"branches", "limits", "race", "wide"}
    assert all(setup.gpu == "-1" for setup, _, job in farm.starts if job.needs_emulator)


def test_a_worker_that_was_started_early_gets_only_jobs_of_its_kind(monkeypatch, checklists):
    farm, checklist = Farm(monkeypatch, cores=1), checklists[0]
    emulated = next(job for job in checklist.jobs if job.needs_emulator)
    with Runner(GPU) as pool:
        pool.start_workers(1)
        assert [worker.setup.gpu for worker in farm.workers] == ["0"]
        list(pool.drive([(0, ask(checklist.kernel, emulated.task, emulated.case))]))
    assert [setup.gpu for setup, _, _ in farm.starts] == ["-1"]


@pytest.mark.parametrize(("visible", "names"), [(None, ("0", "2")), ("5, GPU-b,GPU-c,99", ("5", "GPU-c"))])
def test_only_gpus_of_the_first_ones_model_are_used(visible, names):
    found = [GPU, replace(GPU, name="Other"), replace(GPU, memory=5, is_shareable=False)]
    assert first_with_its_kind(found, visible) == replace(found[2], gpus=names)


def test_a_worker_sees_only_its_own_gpu(tmp_path):
    spy = f"""
        import os
        def scale(x, w):
            open("{tmp_path}/gpu-" + os.environ["CUDA_VISIBLE_DEVICES"], "w").close()
            return x * w
    """
    write_project(tmp_path, {"a": {}, "b": {}}, files={"reference.py": spy})
    checklists = Selection(checks=("bound",)).checklists(load_contract(tmp_path / "contract.yaml"), 0, CPU)
    run_all(Machine("cpu", "CPU", "sm_90", gpus=("4", "7")), checklists, jobs=2)
    assert {file.name for file in tmp_path.glob("gpu-*")} == {"gpu-4", "gpu-7"}
