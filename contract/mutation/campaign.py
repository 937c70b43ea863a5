"""A whole run of `kernelgate mutate`: the clean baseline, then the mutants."""

from dataclasses import replace

from contract.checking import Run, check
from contract.errors import NoVerdict
from contract.gates.findings import Outcome
from contract.gates.table import CHECKS, CODE, STEPS, USUAL
from contract.mutation.journal import Journal
from contract.mutation.mutants import Listed, Mutant, list_mutants, sampled
from contract.mutation.trial import Baseline, Fate, try_mutant
from contract.report import text
from contract.report.display import Display
from contract.report.mutants import fate_text
from contract.runner.ledger import Job, Scope
from contract.runner.pool import Pool, Script
from contract.spec.model import Kernel

BASELINE = "the clean baseline"


def mutate(run: Run, display: Display, sample: int | None, compare_usual: bool) -> dict[Mutant, Fate]:
    kernels = [k for k in run.selection.subjects(run.contract)[0] if k.source and not k.source.is_ptx]
    if not kernels:
        raise NoVerdict("nothing is selected: only a kernel with a .cu source can be mutated")
    listed = Listed(run.contract.equivalents)
    scope = Scope(run.selection.checks or tuple(CHECKS), run.seed, run.machine.backend == "cuda")
    journal = Journal(kernels, (run.machine, scope, run.timeout, compare_usual))
    if BASELINE not in journal.fates:
        _require_clean(run, display)
        journal.add(BASELINE, Fate("clean"))
    try:
        with Pool(run.machine, run.jobs, run.timeout) as pool:
            codes = _ask_each(pool, kernels, CODE, scope)
            usual = _ask_each(pool, [k for k in kernels if k.reference], USUAL, scope) if compare_usual else {}
            baseline = Baseline(scope, codes, usual and {kernel: usual.get(kernel) or {} for kernel in kernels})
            every = list_mutants(codes)
            mutants = every if sample is None else sampled(every, sample, run.seed)
            fates = {m: journal.fates[m.id] for m in mutants if m.id in journal.fates}
            display.say(
                f"Trying {len(mutants)} of {len(every)} mutants" + f"; {len(fates)} were done before" * bool(fates)
            )
            fates |= {m: Fate("equivalent", reason) for m in mutants if (reason := listed.reason_for(m))}
            for mutant, fate in fates.items():
                _show(display, mutant, fate)
            scripts = ((mutant, try_mutant(mutant, baseline)) for mutant in mutants if mutant not in fates)
            for mutant, fate in pool.drive(scripts):
                journal.add(mutant.id, fate)
                fates[mutant] = fate
                _show(display, mutant, fate)
                display.progress(len(fates), len(mutants))
    finally:
        display.close()
    journal.discard()
    return {mutant: fates[mutant] for mutant in mutants}


def _require_clean(run: Run, display: Display) -> None:
    report = check(replace(run, selection=replace(run.selection, has_controls=False), reproducers=None), display)
    if report.exit_code:
        reasons = "\n".join([*text.findings(report), *text.notes(report)])
        raise NoVerdict(f"the kernels must pass before they are mutated, and they do not:\n{reasons}")


def _ask_each(pool: Pool, kernels: list[Kernel], step: str, scope: Scope) -> dict:
    def ask(kernel: Kernel) -> Script[Outcome]:
        return (yield kernel, Job(0, step, STEPS[step].cases(kernel, scope.seed)[0]))

    outcomes = dict(pool.drive((kernel, ask(kernel)) for kernel in kernels))
    for outcome in outcomes.values():
        if outcome.status == "error":
            raise NoVerdict(outcome.reason)
    return {kernel: outcomes[kernel].answer for kernel in kernels}


def _show(display: Display, mutant: Mutant, fate: Fate) -> None:
    if fate.status == "missed":
        display.say(fate_text(mutant, fate))
