"""`kernelgate run`."""

import contextlib
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from contract.cli import options
from contract.cli.outputs import ReportFiles
from contract.dependencies.states import file_clock
from contract.errors import NoVerdict, printable, short_path
from contract.spec.paths import REPRODUCERS, find_contract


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
        if watch_log:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # the watcher says why
        from contract.starter.unfinished import load_finished

        with _watching_reads(watch_log):
            loaded = load_finished(file)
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
            with _watching_reads(watch_log):
                earlier = read_baseline(baseline, machine, seed) if baseline else None
            display.say(f"{heading} on {machine}, seed {seed}")
            reuse = Reuse(watch_log or Path(own_log.name), since, changed or watch, watch)
            report = check(Run(loaded, machine, selection, seed, jobs, timeout, _program(), folder, reuse), display)
            report.baseline = earlier and compare_with_baseline(report, earlier)
        if others := [name for name in loaded.sets if selection.sets and name not in selection.sets]:
            report.environment["sets_not_run"] = ", ".join(others)
    files.conclude(report, display)


def _watching_reads(watch_log: Path | None) -> contextlib.AbstractContextManager[None]:
    if not watch_log:
        return contextlib.nullcontext()
    from contract.dependencies.tracking import loading

    return loading(watch_log)


def _watch(file: Path) -> NoReturn:
    from contract.reuse.watching import watch

    # By name, or else a run would take the bundled contract once this one is gone.
    command = [sys.executable, *sys.orig_argv[1:], f"--contract={file}", "--watch-log"]
    watch(command, file.absolute(), lambda line: print(printable(line), flush=True))


def _program() -> str:
    script = Path(sys.argv[0])
    return f"python {shlex.quote(short_path(script))}" if script.name == "run_contract.py" else "kernelgate run"
