"""A whole run, from a contract to its report. The command line and the pytest plugin both come through here."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contract.compile.cache import trim_cache
from contract.devices.machine import Machine
from contract.errors import short_path
from contract.gates.checklist import Checklist, ControlChecklist, KernelChecklist
from contract.gates.findings import Finding
from contract.gates.results import ControlResult, KernelResult, Report
from contract.gates.verdicts import judge_control, judge_kernel
from contract.report.display import Display
from contract.report.environment import describe_environment
from contract.reproducers.saving import save_reproducers
from contract.runner.replacements import place_replacements
from contract.runner.scheduler import Runner
from contract.runner.selection import Selection, sources_fingerprint
from contract.spec.model import Contract, Kernel


@dataclass(frozen=True)
class Run:
    contract: Contract
    machine: Machine
    selection: Selection = field(default_factory=Selection)
    seed: int = 0
    jobs: int | None = None
    timeout: float | None = None
    program: str = "kernelgate run"
    reproducers: Path | None = None
    """The folder to save them in."""

    def rerun_command(self, kernel: Kernel, finding: Finding) -> str:
        words = ["--contract", short_path(self.contract.file), "--set", kernel.set, "--only", kernel.name]
        words += [word for check in dict.fromkeys([finding.check, finding.during]) for word in ("--check", check)]
        words += [*self.machine.options, "--seed", str(self.seed), "--case", finding.case.id]
        words += ["--sanitize"] * bool(finding.case.sanitizer)
        return f"{self.program} {shlex.join(words)}"


def check(run: Run, display: Display) -> Report:
    checklists = run.selection.checklists(run.contract, run.seed, run.machine)
    verdicts = _Verdicts(run, checklists)
    trim_cache()

    def show_progress() -> None:
        total = sum(len(checklist.jobs) for checklist in checklists)
        display.progress(total - sum(checklist.pending for checklist in checklists), total)

    try:
        with Runner(run.machine, run.jobs, run.timeout) as runner:
            place_replacements(runner, checklists)
            for _ in runner.run(checklists, show_progress):
                for result in verdicts.newly_decided():
                    display.finished(result)
            run.selection.require_cases(checklists)
            if run.reproducers:
                counted = [
                    (checklist, verdicts.kernels[k])
                    for k, checklist in verdicts.checklists.items()
                    if checklist.is_counted
                ]
                save_reproducers(runner, counted, run.reproducers, run.machine)
    finally:
        display.close()
    return Report(
        backend=run.machine.backend,
        device=str(run.machine),
        seed=run.seed,
        selection=run.selection.narrowing(),
        kernels=[verdicts.kernels[kernel] for kernel, checklist in verdicts.checklists.items() if checklist.is_counted],
        controls=[verdicts.controls[checklist] for checklist in checklists if isinstance(checklist, ControlChecklist)],
        environment=describe_environment(run.machine, run.contract),
        shard=_shard_facts(run),
    )


def _shard_facts(run: Run) -> dict[str, Any] | None:
    if run.selection.shard is None:
        return None
    kernels, controls = run.selection.subjects(run.contract)
    every = [*kernels, *(control.kernel for control in controls)]
    sources = sources_fingerprint(run.contract, every)
    return {**vars(run.selection.shard), "sources": sources, "order": [kernel.label for kernel in every]}


class _Verdicts:
    """A kernel's verdict waits for its `same_as` partner, and a control's for its clean kernel."""

    def __init__(self, run: Run, checklists: list[Checklist]) -> None:
        self._run = run
        self.checklists = {
            checklist.kernel: checklist for checklist in checklists if isinstance(checklist, KernelChecklist)
        }
        self._control_checklists = [checklist for checklist in checklists if isinstance(checklist, ControlChecklist)]
        self.kernels: dict[Kernel, KernelResult] = {}
        self.controls: dict[ControlChecklist, ControlResult] = {}

    def newly_decided(self) -> list[KernelResult | ControlResult]:
        decided: list[KernelResult | ControlResult] = []
        for kernel, checklist in self.checklists.items():
            partner = self.checklists.get(kernel.same_as or kernel, checklist)
            if kernel not in self.kernels and not checklist.pending and not partner.pending:
                self.kernels[kernel] = judge_kernel(checklist, self.checklists, self._run.rerun_command)
                decided += [self.kernels[kernel]] if checklist.is_counted else []
        for each in self._control_checklists:
            if each not in self.controls and not each.pending and each.control.of in self.kernels:
                self.controls[each] = judge_control(each, self.kernels[each.control.of])
                decided.append(self.controls[each])
        return decided
