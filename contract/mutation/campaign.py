"""A whole run of `kernelgate mutate`: the clean baseline, then the mutants."""

import contextlib
from dataclasses import replace

from contract.checking import Run, check
from contract.errors import NoVerdict, short_path
from contract.gates.findings import Outcome
from contract.gates.table import CHECKS, CODE, STEPS, USUAL
from contract.mutation.journal import Journal
from contract.mutation.mutants import Listed, Mutant, list_mutants, sampled
from contract.mutation.trial import Baseline, Fate, try_mutant
from contract.report import text
from contract.report.display import Display
from contract.report.mutants import TriedMutant, missed_text
from contract.report.results import Report
from contract.runner.ledger import Job, Scope
from contract.runner.pool import Pool, Script
from contract.runner.sanitizer import find_sanitizer
from contract.runner.shards import Shard
from contract.spec.model import Kernel

BASELINE = "the clean baseline"


def mutate(run: Run, display: Display, sample: int | None, compare_usual: bool) -> list[TriedMutant]:
    if run.selection.sanitize and run.machine.backend == "cuda" and not find_sanitizer():
        raise NoVerdict("--sanitize needs compute-sanitizer, which is not installed")
    Listed(run.contract.equivalents)  # a stale entry is better found before the baseline than after it
    journal = _journal(run, compare_usual, None)
    if BASELINE not in journal.fates:
        require_clean(check(replace(run, selection=replace(run.selection, has_controls=False)), display))
        journal.add(BASELINE, Fate("clean"))
    return try_mutants(run, display, sample, compare_usual, None)


def require_clean(report: Report) -> None:
    if report.exit_code:
        reasons = "\n".join([*text.findings(report), *text.notes(report)])
        raise NoVerdict(f"the kernels must pass before they are mutated, and they do not:\n{reasons}")


def try_mutants(
    run: Run, display: Display, sample: int | None, compare_usual: bool, shard: Shard | None
) -> list[TriedMutant]:
    kernels, scope, listed = _mutable(run), _scope(run), Listed(run.contract.equivalents)
    journal = _journal(run, compare_usual, shard)
    tried: dict[Mutant, TriedMutant] = {}

    def decide(mutant: Mutant, fate: Fate) -> None:
        place = (numbers[mutant], mutant.set, short_path(mutant.file), mutant.line, mutant.operator)
        tried[mutant] = TriedMutant(*place, *mutant.lines, fate.status, fate.detail, dict(fate.usual))
        if fate.status == "missed":
            display.say(missed_text(tried[mutant]))
        display.progress(len(tried), len(mutants))

    with Pool(run.machine, run.jobs, run.timeout) as pool, contextlib.closing(display):
        codes = _ask_each(pool, kernels, CODE, scope)
        usual = (
            _ask_each(pool, [kernel for kernel in kernels if kernel.reference], USUAL, scope) if compare_usual else {}
        )
        baseline = Baseline(scope, codes, usual and {kernel: usual.get(kernel) or {} for kernel in kernels})
        numbers = {mutant: number for number, mutant in enumerate(list_mutants(codes))}
        mutants = sampled(list(numbers), sample or len(numbers), run.seed)
        mutants = mutants[shard.index - 1 :: shard.count] if shard else mutants
        done = sum(mutant.id in journal.fates for mutant in mutants)
        display.say(f"Trying {len(mutants)} of {len(numbers)} mutants" + f"; {done} were done before" * bool(done))
        for mutant in mutants:
            reason = listed.reason_for(mutant)
            if fate := Fate("equivalent", reason) if reason else journal.fates.get(mutant.id):
                decide(mutant, fate)
        for mutant, fate in pool.drive((each, try_mutant(each, baseline)) for each in mutants if each not in tried):
            journal.add(mutant.id, fate)
            decide(mutant, fate)
    journal.discard()
    return [tried[mutant] for mutant in mutants]


def _mutable(run: Run) -> list[Kernel]:
    kernels = [k for k in run.selection.subjects(run.contract)[0] if k.source and not k.source.is_ptx]
    if not kernels:
        raise NoVerdict("nothing is selected: only a kernel with a .cu source can be mutated")
    return kernels


def _scope(run: Run) -> Scope:
    return Scope(
        run.selection.checks or tuple(CHECKS), run.seed, run.machine.backend == "cuda", sanitize=run.selection.sanitize
    )


def _journal(run: Run, compare_usual: bool, shard: Shard | None) -> Journal:
    return Journal(_mutable(run), (run.machine, _scope(run), run.timeout, compare_usual, shard))


def _ask_each(pool: Pool, kernels: list[Kernel], step: str, scope: Scope) -> dict:
    def ask(kernel: Kernel) -> Script[Outcome]:
        return (yield kernel, Job(0, step, STEPS[step].cases(kernel, scope.seed)[0]))

    outcomes = dict(pool.drive((kernel, ask(kernel)) for kernel in kernels))
    for outcome in outcomes.values():
        if outcome.status == "error":
            raise NoVerdict(outcome.reason)
    return {kernel: outcomes[kernel].answer for kernel in kernels}
