"""`kernelgate run`."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from contract.backends.probe import choose_machine
from contract.checking import Run, check, find_contract
from contract.cli import options
from contract.cli.files import check_writable, write_whole
from contract.errors import NoVerdict, short_path
from contract.report.baseline import compare_with_baseline, read_baseline
from contract.report.display import open_display
from contract.report.junit import no_verdict_junit, report_junit
from contract.report.markdown import no_verdict_markdown, report_markdown
from contract.report.stored import report_json
from contract.reproducers.saving import DEFAULT_FOLDER
from contract.runner.selection import Selection
from contract.starter.unfinished import load_finished


def run(
    contract: options.ContractFile = None,
    sets: options.Sets = None,
    only: options.Only = None,
    checks: options.Checks = None,
    cases: Annotated[
        list[str] | None, typer.Option("--case", metavar="ID", help="Only this case, as a failure names it.")
    ] = None,
    backend: options.BackendName = options.Backend.auto,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="On a GPU, run the small cases under compute-sanitizer too.")
    ] = False,
    reproducers: Annotated[
        str, typer.Option(metavar="FOLDER", help="Where to save each failing kernel's smallest case; '' for nowhere.")
    ] = str(DEFAULT_FOLDER),
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as JSON.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a receipt for a pull request.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as JUnit XML.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Say which kernels' bits changed since this JSON report.")
    ] = None,
) -> None:
    """Check the kernels of a contract.

    Exits 0 when everything holds, 1 when something fails, and 2 when there is no verdict.
    """
    writers = [(json, report_json), (markdown, report_markdown), (junit, report_junit)]
    check_writable((path for path, _ in writers), baseline)
    with _recording_no_verdict(markdown, junit):
        file, is_bundled = find_contract(contract)
        loaded = load_finished(file)
        selection = Selection(tuple(sets or ()), tuple(only or ()), tuple(checks or ()), tuple(cases or ()), sanitize)
        selection.subjects(loaded)
        machine = choose_machine(backend.value)
        earlier = read_baseline(baseline, machine, seed) if baseline else None

        display = open_display()
        display.say(f"Checking {'the bundled ' * is_bundled}{short_path(file)} on {machine}, seed {seed}")
        report = check(
            Run(
                loaded, machine, selection, seed, jobs, timeout, _program(), Path(reproducers) if reproducers else None
            ),
            display,
        )
        if others := [name for name in loaded.sets if selection.sets and name not in selection.sets]:
            report.environment["sets_not_run"] = ", ".join(others)
        report.baseline = earlier and compare_with_baseline(report, earlier)
    try:
        for path, render in writers:
            if path:
                write_whole(path, render(report))
    finally:
        display.conclude(report)
    raise typer.Exit(report.exit_code)


@contextlib.contextmanager
def _recording_no_verdict(markdown: Path | None, junit: Path | None) -> Iterator[None]:
    """An earlier run's green receipt must not stand for a run that ended without a verdict."""
    try:
        yield
    except BaseException as error:
        message = f"error: {error}" if isinstance(error, NoVerdict) else "The run did not finish; see its log."
        for path, render in ((markdown, no_verdict_markdown), (junit, no_verdict_junit)):
            if path:
                with contextlib.suppress(NoVerdict):  # the first error is the one to tell
                    write_whole(path, render(message))
        raise


def _program() -> str:
    script = Path(sys.argv[0])
    return f"python {shlex.quote(short_path(script))}" if script.name == "run_contract.py" else "kernelgate run"
