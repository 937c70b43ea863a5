"""`kernelgate run`."""

import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from contract.cli import options
from contract.cli.outputs import ReportFiles
from contract.dependencies.states import file_clock
from contract.errors import NoVerdict, printable, short_path
from contract.spec.paths import REPRODUCERS, find_contract

if TYPE_CHECKING:
    from contract.spec.model import Contract


def run(
    contract: options.ContractFile = None,
    sets: options.Sets = None,
    only: options.Only = None,
    checks: options.Checks = None,
    cases: Annotated[
        list[str] | None, typer.Option("--case", metavar="ID", help="Only this case, as a failure names it.")
    ] = None,
    backend: options.BackendName = options.Backend.auto,
    arch: options.Arch = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    sanitize: options.Sanitize = False,
    reproducers: Annotated[
        str, typer.Option(metavar="FOLDER", help="Where to save each failing kernel's smallest case; '' for nowhere.")
    ] = str(REPRODUCERS),
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only this part of N; `kernelgate merge` joins them.")
    ] = None,
    scheduler: options.Scheduler = None,
    json: options.Json = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Say which kernels' bits changed since this JSON report.")
    ] = None,
    changed: Annotated[
        bool, typer.Option("--changed", help="Reuse each result if nothing that it depends on has changed.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Run with --changed on every save, until Ctrl-C.")] = False,
    watch_log: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Check the kernels of a contract.

    Exits 0 when everything holds, 1 when something fails, and 2 when there is no verdict.
    """
    since, files = file_clock(), ReportFiles(json, markdown, junit, baseline=baseline)
    with files.recording_no_verdict():
        file, is_bundled = find_contract(contract)
        if scheduler and (changed or watch):
            raise NoVerdict("--scheduler cannot be combined with --changed or --watch")
    if watch and not watch_log:
        _watch(file)
    with files.recording_no_verdict(), tempfile.NamedTemporaryFile(prefix="kernelgate-") as own_log:
        loaded = _load(file, watch_log)
        from contract.checking import Run, check
        from contract.devices.machine import choose_machine
        from contract.report.baseline import compare_with_baseline, read_baseline
        from contract.report.display import open_display
        from contract.reuse.history import Reuse
        from contract.runner.selection import Selection, parse_shard

        display = open_display()
        chosen = (tuple(sets or ()), tuple(only or ()), tuple(checks or ()), tuple(cases or ()))
        selection = Selection(*chosen, sanitize, shard=None if shard is None else parse_shard(shard))
        selection.subjects(loaded)
        heading, folder = (
            f"Checking {'the bundled ' * is_bundled}{short_path(file)}",
            Path(reproducers) if reproducers else None,
        )
        if scheduler:
            from contract.dask.client import check_on_cluster
            from contract.dask.tasks import RunRequest, pack_contract

            if shard or baseline:
                raise NoVerdict("--scheduler cannot be combined with --shard or --baseline")
            display.say(f"{heading} on the cluster {scheduler}, seed {seed}")
            request = RunRequest(pack_contract(loaded), backend.value, selection, seed, jobs, timeout, _program(), arch)
            report = check_on_cluster(scheduler, loaded, request, display, folder)
        else:
            machine = choose_machine(backend.value, arch)
            earlier = read_baseline(baseline, machine, seed) if baseline else None
            display.say(f"{heading} on {machine}, seed {seed}")
            reuse = Reuse(watch_log or Path(own_log.name), since, changed or watch, watch)
            report = check(Run(loaded, machine, selection, seed, jobs, timeout, _program(), folder, reuse), display)
            report.baseline = earlier and compare_with_baseline(report, earlier)
        if others := [name for name in loaded.sets if selection.sets and name not in selection.sets]:
            report.environment["sets_not_run"] = ", ".join(others)
    files.conclude(report, display)


def _load(file: Path, watch_log: Path | None) -> "Contract":
    from contract.starter.unfinished import load_finished

    if not watch_log:
        return load_finished(file)
    from contract.dependencies.tracking import loading

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # the watcher says why
    with loading(watch_log):
        return load_finished(file)


def _watch(file: Path) -> NoReturn:
    from contract.reuse.watching import watch

    command = [sys.executable, *sys.orig_argv[1:], "--watch-log"]
    watch(command, file.absolute(), lambda line: print(printable(line), flush=True))


def _program() -> str:
    script = Path(sys.argv[0])
    return f"python {shlex.quote(short_path(script))}" if script.name == "run_contract.py" else "kernelgate run"
