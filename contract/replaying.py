"""Runs the case of a reproducer again."""

import shlex
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from contract.cases.wide import pool_key
from contract.checking import Run, check
from contract.devices.machine import Machine, choose_machine
from contract.errors import NoVerdict, short_path, unknown
from contract.gates.checklist import Checklist, KernelChecklist
from contract.gates.checks import CHECKS
from contract.gates.findings import Finding
from contract.gates.jobs import Job
from contract.gates.results import Report
from contract.report.display import Display
from contract.reproducers.archive import Reproducer, unpack
from contract.runner.selection import Selection
from contract.spec.load import load_contract
from contract.spec.model import Contract, Kernel
from contract.spec.targets import base_architecture


def replay_file(file: Path, contract: Path | None, backend: str, arch: str | None, timeout: float | None) -> Report:
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        saved = unpack(file, Path(folder))
        loaded = load_contract(contract or Path(folder, "contract.yaml"))
        selection = _Saved(checks=(saved.check,), cases=(saved.case.id,), saved=saved)
        machine, display = _machine_for(saved, backend, arch), Display()
        display.say(f"Replaying {short_path(file)}, found on {saved.found_on}, on {machine}")
        given = [*(["--contract", str(contract)] if contract else []), *(machine.options if arch else [])]
        program = shlex.join(["kernelgate", "replay", short_path(file), *given])
        report = check(_Replay(loaded, machine, selection, saved.case.seed, 1, timeout, program), display)
        display.conclude(report)
    return report


def _machine_for(saved: Reproducer, backend: str, arch: str | None) -> Machine:
    """The cpu backend is the GPU that the failure was found on, and `auto` takes a real one only if it is that too."""
    if arch or not saved.arch:
        return choose_machine(backend, arch)
    machine = choose_machine(backend)
    if machine.backend == "cuda" and machine.arch == base_architecture(saved.arch):
        return choose_machine("cuda", saved.arch)
    return machine if backend == "cuda" else choose_machine("cpu", saved.arch)


class _Replay(Run):
    def rerun_command(self, kernel: Kernel, finding: Finding) -> str:
        return self.program


@dataclass(frozen=True)
class _Saved(Selection):
    saved: Reproducer | None = None

    def checklists(self, contract: Contract, seed: int, machine: Machine) -> list[Checklist]:
        assert self.saved is not None
        saved, label = self.saved, f"{self.saved.set}/{self.saved.kernel}"
        kernels = {kernel.label: kernel for each in contract.sets.values() for kernel in each.kernels.values()}
        if label not in kernels:
            raise NoVerdict(f"{short_path(contract.file)}: {unknown('kernel', label, kernels)}")
        kernel = kernels[label]
        names = saved.case.values.keys() - {pool_key(kernel, saved.case)}
        if names != {*kernel.shapes[0], *kernel.params} or kernel.problem_at(saved.case.values):
            raise NoVerdict(f"the saved case does not fit the dims and params of {label}")
        scope = replace(self.scope(seed, machine), checks=(saved.check, saved.during))
        return [KernelChecklist(kernel, scope, jobs=[Job(CHECKS[saved.during], saved.case)])]
