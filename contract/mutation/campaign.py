"""A whole run of `kernelgate mutate`: the clean baseline, then the mutants."""

import contextlib
from dataclasses import dataclass, replace

from contract.cases.shapes import shapes_of
from contract.checking import Run, check
from contract.devices.sanitizer import find_sanitizer
from contract.errors import NoVerdict, short_path
from contract.gates.checklist import Scope
from contract.gates.findings import Status
from contract.gates.results import Report
from contract.gates.tasks import Query
from contract.mutation.journal import Journal
from contract.mutation.mutants import Listed, Mutant, list_mutants, sampled
from contract.mutation.queries import CODE, USUAL_TEST_RESULTS
from contract.mutation.trial import Baseline, Fate, try_mutant
from contract.report import text
from contract.report.display import Display
from contract.report.mutants import Change, TriedMutant, missed_text
from contract.runner.pool import Pool, ask
from contract.runner.shards import Shard
from contract.spec.model import Kernel

BASELINE = "the clean baseline"


@dataclass(frozen=True)
class Wanted:
    """Which mutants to try, and what to learn of each."""

    sample: int | None = None
    among: frozenset[Change] | None = None
    compare_usual: bool = False


class Campaign:
    def __init__(self, run: Run, display: Display, wanted: Wanted, shard: Shard | None = None) -> None:
        if run.selection.sanitize and run.machine.backend == "cuda" and not find_sanitizer():
            raise NoVerdict("--sanitize needs compute-sanitizer, which is not installed")
        self._run, self._display, self._wanted, self._shard = run, display, wanted, shard
        self._listed = Listed(run.contract.equivalents)
        self._kernels = [k for k in run.selection.subjects(run.contract)[0] if k.source and not k.source.is_ptx]
        if not self._kernels:
            raise NoVerdict("nothing is selected: only a kernel with a .cu source can be mutated")
        self._scope = run.selection.scope(run.seed, run.machine.backend == "cuda")
        self._journal = Journal(self._kernels, (run.machine, self._scope, run.timeout, wanted.compare_usual, shard))

    def check_baseline(self) -> None:
        if BASELINE not in self._journal.fates:
            clean = replace(self._run, selection=replace(self._run.selection, has_controls=False))
            require_clean(check(clean, self._display))
            self._journal.add(BASELINE, Fate("clean"))

    def try_mutants(self) -> list[TriedMutant]:
        run, display, journal = self._run, self._display, self._journal
        tried: dict[Mutant, TriedMutant] = {}

        def decide(mutant: Mutant, fate: Fate) -> None:
            place = (numbers[mutant], mutant.set, short_path(mutant.file), mutant.line, mutant.operator)
            tried[mutant] = TriedMutant(*place, *mutant.lines, fate.status, fate.detail, dict(fate.usual))
            if fate.status == "missed":
                display.say(missed_text(tried[mutant]))
            display.progress(len(tried), len(mutants))

        with Pool(run.machine, run.jobs, run.timeout) as pool, contextlib.closing(display):
            baseline = self._baseline(pool)
            numbers = {mutant: number for number, mutant in enumerate(list_mutants(baseline.codes))}
            mutants = self._chosen(list(numbers))
            done = sum(mutant.id in journal.fates for mutant in mutants)
            display.say(f"Trying {len(mutants)} of {len(numbers)} mutants" + f"; {done} were done before" * bool(done))
            for mutant in mutants:
                reason = self._listed.reason_for(mutant)
                if fate := Fate("equivalent", reason) if reason else journal.fates.get(mutant.id):
                    decide(mutant, fate)
            for mutant, fate in pool.drive((each, try_mutant(each, baseline)) for each in mutants if each not in tried):
                journal.add(mutant.id, fate)
                decide(mutant, fate)
        journal.discard()
        return [tried[mutant] for mutant in mutants]

    def _baseline(self, pool: Pool) -> Baseline:
        codes = _ask_each(pool, self._kernels, CODE, self._scope)
        compared = [kernel for kernel in self._kernels if kernel.reference and self._wanted.compare_usual]
        usual = _ask_each(pool, compared, USUAL_TEST_RESULTS, self._scope)
        return Baseline(self._scope, codes, usual and {kernel: usual.get(kernel) or {} for kernel in self._kernels})

    def _chosen(self, mutants: list[Mutant]) -> list[Mutant]:
        if (among := self._wanted.among) is not None:
            mutants = [mutant for mutant in mutants if Change(mutant.set, mutant.file.name, *mutant.lines) in among]
            if not mutants:
                raise NoVerdict("nothing is selected: the kernels have none of the mutants that --missed-in lists")
        mutants = sampled(mutants, self._wanted.sample or len(mutants), self._run.seed)
        return mutants[self._shard.index - 1 :: self._shard.count] if self._shard else mutants


def require_clean(report: Report) -> None:
    if report.exit_code:
        reasons = "\n".join([*text.findings(report), *text.notes(report)])
        raise NoVerdict(f"the kernels must pass before they are mutated, and they do not:\n{reasons}")


def _ask_each(pool: Pool, kernels: list[Kernel], query: Query, scope: Scope) -> dict:
    outcomes = dict(pool.drive((kernel, ask(kernel, query, shapes_of(kernel, scope.seed).first)) for kernel in kernels))
    for outcome in outcomes.values():
        if outcome.status is Status.ERROR:
            raise NoVerdict(outcome.reason)
    return {kernel: outcomes[kernel].answer for kernel in kernels}
