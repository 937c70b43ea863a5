"""A whole run, from a contract to its report. The command line and the pytest plugin both come through here."""

import contextlib
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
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
from contract.reuse.first_failure import FirstFailure, remember_failures
from contract.reuse.history import History, KeptResult, Result, Reuse, RunSettings
from contract.runner.replacements import place_replacements
from contract.runner.scheduler import Runner
from contract.runner.selection import Selection, sources_fingerprint
from contract.spec.model import Contract, Kernel

PROGRESS_SECONDS = 0.1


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
    reuse: Reuse | None = None
    """With none, results are neither kept nor reused."""
    on_finished: Callable[[Checklist], None] | None = None

    def rerun_command(self, kernel: Kernel, finding: Finding) -> str:
        words = ["--contract", short_path(self.contract.file), "--set", kernel.set, "--only", kernel.name]
        words += [word for check in dict.fromkeys([finding.check, finding.during]) for word in ("--check", check)]
        words += [*self.machine.options, "--seed", str(self.seed), "--case", finding.case.id]
        words += ["--sanitize"] * bool(finding.case.sanitizer)
        return f"{self.program} {shlex.join(words)}"


def check(run: Run, display: Display) -> Report:
    with contextlib.closing(display), Runner(run.machine, run.jobs, run.timeout) as runner:
        results, reused = (_check_with_history if run.reuse else _check_all)(run, runner, display)
    return Report(
        backend=run.machine.backend,
        device=str(run.machine),
        seed=run.seed,
        selection=run.selection.narrowing(),
        kernels=[result for result in results if isinstance(result, KernelResult)],
        controls=[result for result in results if isinstance(result, ControlResult)],
        environment=describe_environment(run.machine, run.contract),
        shard=_shard_facts(run),
        reused=[result.label for result in reused],
    )


def _check_all(run: Run, runner: Runner, display: Display) -> tuple[list[Result], list[Result]]:
    checklists = run.selection.checklists(run.contract, run.seed, run.machine)
    verdicts = _Verdicts(run, checklists, {})
    _work_through(run, runner, checklists, verdicts, display)
    counted = [each for each in checklists if not isinstance(each, KernelChecklist) or each.is_counted]
    return [verdicts.results[each.kernel] for each in counted], []


def _check_with_history(run: Run, runner: Runner, display: Display) -> tuple[list[Result], list[Result]]:
    """All results, and those of them that are reused."""
    history = open_history(run)
    plan = history.plan
    runner.start_workers(len(plan.kernels) + len(plan.controls) - len(history.reused))
    reused = [history.reused[kernel].result for kernel in plan.counted if kernel in history.reused]
    for result in reused:
        display.finished(result, is_reused=True)
    checklists = plan.checklists(run.selection.scope(run.seed, run.machine), without=history.reused)
    verdicts = _Verdicts(run, checklists, history.reused)
    history.begin(checklists)
    try:
        _work_through(run, runner, checklists, verdicts, display)
    finally:
        # An interrupted run keeps what it has decided, so the next one carries on from there.
        remember_failures(checklists, verdicts.results)
        for kernel, reason in history.keep(checklists, verdicts.results, verdicts.incomplete).items():
            display.say(f"{kernel.label} is never reused, because {reason}")
    return [verdicts.results[kernel] for kernel in plan.counted], reused


def open_history(run: Run) -> History:
    assert run.reuse
    plan = run.selection.plan(run.contract, run.seed)
    options = (run.seed, run.timeout, run.selection.sanitize, run.selection.cases)
    settings = RunSettings(run.contract.file, Path.cwd(), run.machine, *options)
    return History(plan, run.reuse, settings, wording=(run.program, run.reproducers))


def _work_through(
    run: Run, runner: Runner, checklists: list[Checklist], verdicts: "_Verdicts", display: Display
) -> None:
    if not checklists:
        return
    trim_cache()
    last_shown = 0.0

    def show_progress() -> None:
        nonlocal last_shown
        if time.monotonic() > last_shown + PROGRESS_SECONDS:  # counting takes a pass over every kernel
            total, last_shown = sum(len(checklist.jobs) for checklist in checklists), time.monotonic()
            display.progress(total - sum(checklist.pending for checklist in checklists), total)

    if run.reuse and run.reuse.is_watched:
        FirstFailure(checklists, display, run.rerun_command).retry_last_failures(runner)
    place_replacements(runner, checklists)
    for checklist in runner.run(checklists, show_progress):
        if run.on_finished:
            run.on_finished(checklist)
        for result in verdicts.decided_by(checklist):
            display.finished(result)
    run.selection.require_cases(checklists)
    if run.reproducers:
        save_reproducers(runner, verdicts.counted_kernels(), run.reproducers, run.machine)
        verdicts.incomplete.clear()


def _shard_facts(run: Run) -> dict[str, Any] | None:
    if run.selection.shard is None:
        return None
    kernels, controls = run.selection.subjects(run.contract)
    every = [*kernels, *(control.kernel for control in controls)]
    sources = sources_fingerprint(run.contract, every)
    return {**vars(run.selection.shard), "sources": sources, "order": [kernel.label for kernel in every]}


class _Verdicts:
    """A kernel's verdict waits for its `same_as` partner, and a control's for its clean kernel."""

    def __init__(self, run: Run, checklists: list[Checklist], reused: Mapping[Kernel, KeptResult]) -> None:
        self._run = run
        self._checklists = {each.kernel: each for each in checklists if isinstance(each, KernelChecklist)}
        self._partners = dict(self._checklists)
        self._waiting_for: dict[Kernel | None, list[Checklist]] = defaultdict(list)
        self.results: dict[Kernel, Result] = {kernel: kept.result for kernel, kept in reused.items()}
        self.incomplete: set[Kernel] = set()
        """Those whose failures still lack a reproducer."""
        for each in checklists:
            other = each.control.of if isinstance(each, ControlChecklist) else each.kernel.same_as
            self._waiting_for[other].append(each)
            if isinstance(each, KernelChecklist) and other and other in reused:
                self._partners[other] = KernelChecklist(other, each.scope)
                self._partners[other].repeats = reused[other].repeats

    def counted_kernels(self) -> list[tuple[KernelChecklist, KernelResult]]:
        return [(each, self._kernel_result(kernel)) for kernel, each in self._checklists.items() if each.is_counted]

    def decided_by(self, finished: Checklist) -> Iterator[Result]:
        waiting = self._waiting_for[finished.kernel]
        for checklist in [finished, *waiting, *(more for each in waiting for more in self._waiting_for[each.kernel])]:
            if checklist.kernel not in self.results and not checklist.pending:
                yield from self._decide(checklist)

    def _decide(self, checklist: Checklist) -> Iterator[Result]:
        kernel = checklist.kernel
        if isinstance(checklist, ControlChecklist) and checklist.control.of in self.results:
            self.results[kernel] = judge_control(checklist, self._kernel_result(checklist.control.of))
            yield self.results[kernel]
        if (
            isinstance(checklist, KernelChecklist)
            and not self._checklists.get(kernel.same_as or kernel, checklist).pending
        ):
            result = self.results[kernel] = judge_kernel(checklist, self._partners, self._run.rerun_command)
            if self._run.reproducers and not all(failure.known for failure in result.failures):
                self.incomplete.add(kernel)
            yield from [result] * checklist.is_counted

    def _kernel_result(self, kernel: Kernel) -> KernelResult:
        result = self.results[kernel]
        assert isinstance(result, KernelResult)
        return result
