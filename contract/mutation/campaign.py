"""A whole run of `kernelgate mutate`: the clean baseline, then the mutants, with a journal to resume from."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from contract.cases.shapes import shapes_of
from contract.checking import Run, check
from contract.compile import nvcc, nvrtc
from contract.compile.cache import cache_folder
from contract.devices.sanitizer import find_sanitizer
from contract.errors import NoVerdict, short_path
from contract.gates.branches import BRANCHES, Branches
from contract.gates.checklist import Checklist
from contract.gates.findings import Status
from contract.gates.jobs import Query
from contract.gates.results import Report
from contract.gates.scope import Scope
from contract.mutation.mutants import Listed, Mutant, list_mutants, sampled
from contract.mutation.python_code import may_launch_triton, python_code_at
from contract.mutation.trial import (
    CODE,
    USUAL_TEST_RESULTS,
    Baseline,
    EntriesByJob,
    MutantResult,
    entries_by_job,
    every_case,
    try_mutant,
)
from contract.report import text
from contract.report.display import Display
from contract.report.mutants import Change, TriedMutant, missed_text
from contract.runner.scheduler import Runner, ask
from contract.runner.selection import Shard
from contract.spec.files import files_of
from contract.spec.model import Kernel
from contract.spec.paths import PACKAGE

BASELINE = "the clean baseline"
_NOTHING_TO_MUTATE = "nothing is selected: only a kernel with a .cu source, or one in Triton, can be mutated"


class Journal:
    def __init__(self, kernels: Iterable[Kernel], settings: object) -> None:
        """It belongs to these exact kernels, settings and checker: after any change the run starts afresh."""
        digest = hashlib.sha256(repr((settings, nvrtc.identity(), nvcc.is_installed() and nvcc.identity())).encode())
        for kernel in kernels:
            digest.update(repr(dataclasses.replace(kernel, where=None, same_as=None, identity=None)).encode())  # type: ignore[arg-type]
            digest.update(repr((kernel.same_as and kernel.same_as.name, sorted(files_of(kernel).items()))).encode())
        for file in sorted(PACKAGE.rglob("*.py")):
            digest.update(file.read_bytes())
        folder = cache_folder()
        self._file: Path | None = folder and folder / f"{digest.hexdigest()}.journal"
        self.results: dict[str, MutantResult] = {}
        if self._file and self._file.exists():
            for line in self._file.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # the line that was being written
                    name, result = json.loads(line)
                    self.results[name] = MutantResult(**result)

    def add(self, name: str, result: MutantResult) -> None:
        self.results[name] = result
        if self._file:
            with contextlib.suppress(OSError), self._file.open("a") as stream:
                stream.write("\n" + json.dumps([name, dataclasses.asdict(result)]))

    def discard(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)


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
        selected = run.selection.subjects(run.contract)[0]
        self._kernels = [k for k in selected if (k.source and not k.source.is_ptx) or may_launch_triton(k)]
        if not self._kernels:
            raise NoVerdict(_NOTHING_TO_MUTATE)
        self._entries: dict[Kernel, EntriesByJob] = {}
        self._branches: dict[Kernel, Branches | None] = {}
        self._scope = run.selection.scope(run.seed, run.machine)
        self._journal = Journal(self._kernels, (run.machine, self._scope, run.timeout, wanted.compare_usual, shard))

    def check_baseline(self) -> None:
        if BASELINE not in self._journal.results:
            selection = replace(self._run.selection, has_controls=False)
            clean = replace(self._run, selection=selection, on_finished=self._learn_from)
            require_clean(check(clean, self._display))
            self._journal.add(BASELINE, MutantResult("clean"))

    def _learn_from(self, checklist: Checklist) -> None:
        self._entries[checklist.kernel] = entries_by_job(checklist)
        for job, outcome in checklist.results():
            if job.task is BRANCHES:
                self._branches[checklist.kernel] = outcome.answer

    def try_mutants(self) -> list[TriedMutant]:
        run, display, journal = self._run, self._display, self._journal
        tried: dict[Mutant, TriedMutant] = {}

        def decide(mutant: Mutant, result: MutantResult) -> None:
            place = (numbers[mutant], mutant.set, short_path(mutant.file), mutant.line, mutant.operator)
            tried[mutant] = TriedMutant(*place, *mutant.lines, result.status, result.detail, dict(result.usual))
            if result.status == "missed":
                display.say(missed_text(tried[mutant]))
            display.progress(len(tried), len(mutants))

        with Runner(run.machine, run.jobs, run.timeout) as runner, contextlib.closing(display):
            baseline = self._baseline(runner)
            numbers = {mutant: number for number, mutant in enumerate(list_mutants(baseline.codes))}
            mutants = self._chosen(list(numbers))
            done = sum(mutant.id in journal.results for mutant in mutants)
            display.say(f"Trying {len(mutants)} of {len(numbers)} mutants" + f"; {done} were done before" * bool(done))
            for mutant in mutants:
                reason = self._listed.reason_for(mutant)
                if result := MutantResult("equivalent", reason) if reason else journal.results.get(mutant.id):
                    decide(mutant, result)
            for mutant, result in runner.drive(
                (each, try_mutant(each, baseline)) for each in mutants if each not in tried
            ):
                journal.add(mutant.id, result)
                decide(mutant, result)
        journal.discard()
        return [tried[mutant] for mutant in mutants]

    def _baseline(self, runner: Runner) -> Baseline:
        scope, kernels = self._scope, self._kernels
        codes = _ask_each(runner, {kernel: CODE for kernel in kernels if kernel.source}, scope)
        compared = [kernel for kernel in kernels if kernel.reference and self._wanted.compare_usual]
        usual = _ask_each(runner, dict.fromkeys(compared, USUAL_TEST_RESULTS), scope)
        found = self._branches | _ask_each(runner, {k: BRANCHES for k in kernels if k not in self._branches}, scope)
        branches = {kernel: (found[kernel] or Branches()).cases for kernel in kernels}
        queries = {k: python_code_at(every_case(k, scope, branches[k])) for k in kernels if not k.source}
        codes |= {kernel: code for kernel, code in _ask_each(runner, queries, scope).items() if code and code.device}
        if not codes:
            raise NoVerdict(_NOTHING_TO_MUTATE)
        usual = usual and {kernel: usual.get(kernel) or {} for kernel in kernels}
        return Baseline(scope, codes, branches, usual, self._entries)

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


def _ask_each(runner: Runner, queries: Mapping[Kernel, Query], scope: Scope) -> dict:
    scripts = ((kernel, ask(kernel, query, shapes_of(kernel, scope.seed).first)) for kernel, query in queries.items())
    outcomes = dict(runner.drive(scripts))
    for outcome in outcomes.values():
        if outcome.status is Status.ERROR:
            raise NoVerdict(outcome.reason)
    return {kernel: outcomes[kernel].answer for kernel in queries}
