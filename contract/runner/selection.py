"""Which kernels, controls and checks a command line asks for."""

from dataclasses import dataclass, replace

from contract.errors import NoVerdict, short_path, unknown
from contract.gates.checklist import ControlLedger, KernelLedger, Ledger, Scope
from contract.gates.checks import CHECKS
from contract.runner.shards import Shard
from contract.spec.model import Contract, Control, Kernel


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

    def scope(self, seed: int, has_gpu: bool) -> Scope:
        return Scope(self.checks or tuple(CHECKS), seed, has_gpu, self.cases, self.sanitize)

    def ledgers(self, contract: Contract, seed: int, has_gpu: bool) -> list[Ledger]:
        kernels, controls = self.subjects(contract)
        scope = self.scope(seed, has_gpu)
        ledgers: list[Ledger] = [KernelLedger(kernel, scope) for kernel in kernels]
        for clean in dict.fromkeys(control.of for control in controls if control.of not in kernels):
            expected = [control.expect for control in controls if control.of == clean]
            ledgers.append(KernelLedger(clean, replace(scope, checks=expected), is_counted=False))
        for case_id in self.cases:
            if not any(job.case.id == case_id for ledger in ledgers for job in ledger.jobs):
                raise NoVerdict(
                    f"--case: the selected kernels and checks have no case {case_id}; has the contract changed?"
                )
        applies = {job.check for ledger in ledgers for job in ledger.jobs}.union(
            *(each.kernel.waive for each in ledgers)
        )
        if not applies & set(scope.checks):
            raise NoVerdict(f"nothing is selected: {' '.join(self.narrowing())} applies to none of the kernels")
        if self.shard:
            kernels, controls = self.shard.part_of(kernels, controls)
            mine = {*kernels, *(control.of for control in controls)}
            ledgers = [ledger for ledger in ledgers if ledger.kernel in mine]
        return ledgers + [ControlLedger(control, scope) for control in controls]


def _matching(text: str, kernels: list[Kernel], controls: list[Control]) -> list[Kernel]:
    """The kernels whose names hold the text or, where there are none, the controls whose names do."""
    for group in (kernels, [control.kernel for control in controls]):
        if found := [each for each in group if text in (each.label if "/" in text else each.name)]:
            return found
    raise NoVerdict(f"nothing is selected by --only: {unknown('kernel', text, (kernel.name for kernel in kernels))}")
