"""Which kernels, controls and checks a command line asks for, and how they are cut into shards."""

import hashlib
import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import contract
from contract.devices.machine import Machine
from contract.errors import NoVerdict, short_path, unknown
from contract.gates.checklist import Checklist, ControlChecklist, KernelChecklist
from contract.gates.checks import CHECKS
from contract.gates.scope import Scope
from contract.spec.files import files_of
from contract.spec.model import Contract, Control, Kernel


@dataclass(frozen=True)
class Shard:
    index: int
    """From 1."""
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def part_of(self, kernels: list[Kernel], controls: list[Control]) -> tuple[list[Kernel], list[Control]]:
        mine = {kernel for family in families(kernels, controls)[self.index - 1 :: self.count] for kernel in family}
        return [kernel for kernel in kernels if kernel in mine], [control for control in controls if control.of in mine]


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise NoVerdict(f"--shard takes I/N, with I from 1 to N, such as 2/4; '{text}' is not that")
    return Shard(int(match[1]), int(match[2]))


def families(kernels: Sequence[Kernel], controls: Sequence[Control]) -> list[set[Kernel]]:
    """Kernels tied by `same_as` stay together, because each one's verdict looks at the other's."""
    family_of: dict[Kernel, set[Kernel]] = {}
    for kernel in [*kernels, *(control.of for control in controls)]:
        own, partners = (family_of.setdefault(each, {each}) for each in (kernel, kernel.same_as or kernel))
        if own is not partners:
            partners |= own
            family_of |= dict.fromkeys(own, partners)
    groups = {id(group): group for group in family_of.values()}.values()
    return sorted(groups, key=lambda group: min(kernel.where.line for kernel in group))


def sources_fingerprint(loaded: Contract, kernels: Sequence[Kernel]) -> str:
    """Equal on two machines that hold the same project, wherever it lies."""
    files = {loaded.file: loaded.file.read_bytes()}
    for kernel in kernels:
        files |= files_of(kernel) if not kernel.is_control else {}
    named = sorted((os.path.relpath(file, loaded.file.parent), content) for file, content in files.items())
    planted = [sorted(files_of(kernel).values()) for kernel in kernels if kernel.is_control]
    stored = [t.values.file.stat().st_size for kernel in kernels for t in kernel.inputs.values() if t.values.file]
    return hashlib.sha256(repr((contract.__version__, named, planted, stored)).encode()).hexdigest()


@dataclass(frozen=True)
class Plan:
    """What a run is to decide. Listing the cases takes far longer, and a reused result needs none."""

    kernels: dict[Kernel, tuple[str, ...]]
    """Each with its checks."""
    only_for_controls: set[Kernel]
    """These are run only as a clean baseline, and are not counted."""
    controls: list[Control]

    @property
    def counted(self) -> list[Kernel]:
        kernels = [kernel for kernel in self.kernels if kernel not in self.only_for_controls]
        return kernels + [control.kernel for control in self.controls]

    def checklists(self, scope: Scope, without: Container[Kernel] = ()) -> list[Checklist]:
        checklists: list[Checklist] = [
            KernelChecklist(kernel, replace(scope, checks=checks), is_counted=kernel not in self.only_for_controls)
            for kernel, checks in self.kernels.items()
            if kernel not in without
        ]
        return checklists + [ControlChecklist(each, scope) for each in self.controls if each.kernel not in without]


@dataclass(frozen=True)
class Selection:
    sets: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    sanitize: bool = False
    has_controls: bool = True
    shard: Shard | None = None

    def narrowing(self) -> list[str]:
        """The options that leave part of a set unchecked."""
        options = (("--check", self.checks), ("--only", self.only), ("--case", self.cases))
        words = [f"{option} {value}" for option, values in options for value in dict.fromkeys(values)]
        return words + ([f"--shard {self.shard}"] if self.shard else [])

    def subjects(self, contract: Contract) -> tuple[list[Kernel], list[Control]]:
        for kind, names, known in (("set", self.sets, contract.sets), ("check", self.checks, CHECKS)):
            for name in names:
                if name not in known:
                    raise NoVerdict(f"{short_path(contract.file)}: --{kind}: {unknown(kind, name, known)}")
        sets = [each for name, each in contract.sets.items() if not self.sets or name in self.sets]
        kernels = [kernel for each in sets for kernel in each.kernels.values()]
        controls = [control for each in sets for control in each.controls.values()]
        if self.only:
            named = {kernel for text in self.only for kernel in _matching(text, kernels, controls)}
            controls = [control for control in controls if {control.of, control.kernel} & named]
            named |= {control.of for control in controls}
            kernels = [kernel for kernel in kernels if kernel in named]
        controls = [control for control in controls if not self.checks or control.expect in self.checks]
        return kernels, controls if self.has_controls and not self.cases else []

    def scope(self, seed: int, machine: Machine) -> Scope:
        has_gpu = machine.backend == "cuda"
        return Scope(self.checks or tuple(CHECKS), seed, has_gpu, self.cases, self.sanitize, machine.arch)

    def plan(self, contract: Contract, seed: int) -> Plan:
        kernels, controls = self.subjects(contract)
        selected = self.checks or tuple(CHECKS)
        checks = dict.fromkeys(kernels, selected)
        only_for_controls = {control.of for control in controls} - checks.keys()
        for control in (control for control in controls if control.of in only_for_controls):
            checks[control.of] = (*checks.get(control.of, ()), control.expect)
        applying = (name in k.waive or CHECKS[name].cases(k, seed) for k, names in checks.items() for name in names)
        if not self.cases and not any(applying):
            raise NoVerdict(f"nothing is selected: {' '.join(self.narrowing())} applies to none of the kernels")
        if self.shard:
            kernels, controls = self.shard.part_of(kernels, controls)
            mine = {*kernels, *(control.of for control in controls)}
            checks = {kernel: names for kernel, names in checks.items() if kernel in mine}
        return Plan(checks, only_for_controls, controls)

    def checklists(self, contract: Contract, seed: int, machine: Machine) -> list[Checklist]:
        return self.plan(contract, seed).checklists(self.scope(seed, machine))

    def require_cases(self, checklists: list[Checklist]) -> None:
        """After the run, since the cases at a kernel's branches are found during it. A shard may lack any."""
        found = {job.case.id for each in checklists for job in each.jobs if job.check in CHECKS}
        for case_id in [each for each in self.cases if each not in found and not self.shard]:
            raise NoVerdict(
                f"--case: the selected kernels and checks have no case {case_id}; has the contract changed?"
            )


def _matching(text: str, kernels: list[Kernel], controls: list[Control]) -> list[Kernel]:
    """The kernels whose names hold the text or, where there are none, the controls whose names do."""
    for group in (kernels, [control.kernel for control in controls]):
        if found := [each for each in group if text in (each.label if "/" in text else each.name)]:
            return found
    raise NoVerdict(f"nothing is selected by --only: {unknown('kernel', text, (kernel.name for kernel in kernels))}")
