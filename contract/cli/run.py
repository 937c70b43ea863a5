"""`kernelgate run`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from contract.backends.probe import choose_machine
from contract.checking import Run, check, find_contract
from contract.cli import options
from contract.cli.files import check_writable, write_whole
from contract.errors import short_path
from contract.report.baseline import compare_with_baseline, read_baseline
from contract.report.display import open_display
from contract.report.stored import report_json
from contract.runner.selection import Selection
from contract.spec.load import load_contract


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
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as JSON.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Say which kernels' bits changed since this JSON report.")
    ] = None,
) -> None:
    """Check the kernels of a contract.

    Exits 0 when everything holds, 1 when something fails, and 2 when there is no verdict.
    """
    file, is_bundled = find_contract(contract)
    loaded = load_contract(file)
    selection = Selection(*(tuple(values or ()) for values in (sets, only, checks, cases)))
    selection.subjects(loaded)
    machine = choose_machine(backend.value)
    earlier = read_baseline(baseline, machine, seed) if baseline else None
    writers = [(json, report_json)]
    check_writable(path for path, _ in writers)

    display = open_display()
    display.say(f"Checking {'the bundled ' * is_bundled}{short_path(file)} on {machine}, seed {seed}")
    report = check(Run(loaded, machine, selection, seed, jobs, timeout, _program()), display)
    report.baseline = earlier and compare_with_baseline(report, earlier)
    try:
        for path, render in writers:
            if path:
                write_whole(path, render(report))
    finally:
        display.conclude(report)
    raise typer.Exit(report.exit_code)


def _program() -> str:
    script = Path(sys.argv[0])
    return f"python {shlex.quote(short_path(script))}" if script.name == "run_contract.py" else "kernelgate run"
