"""`kernelgate mutate`."""

from pathlib import Path
from typing import Annotated

import typer

from contract.backends.probe import choose_machine
from contract.checking import Run, find_contract
from contract.cli import options
from contract.cli.files import check_writable, write_whole
from contract.errors import NoVerdict, short_path
from contract.mutation import campaign
from contract.report.display import open_display
from contract.report.mutants import mutants_json, mutants_lines, usual_lines
from contract.runner.selection import Selection
from contract.starter.unfinished import load_finished


def mutate(
    contract: options.ContractFile = None,
    sets: options.Sets = None,
    only: options.Only = None,
    checks: options.Checks = None,
    backend: options.BackendName = options.Backend.auto,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Try only N mutants, picked by the seed.")
    ] = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    compare_usual: Annotated[
        bool, typer.Option("--compare-usual", help="Also count what one shape with a fixed tolerance would catch.")
    ] = False,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every mutant's fate as JSON.")] = None,
) -> None:
    """Plant bugs in the kernels, and report those that the contract misses.

    Exits 0 when none is missed, 1 when one is, and 2 when there is no verdict. An interrupted run resumes.
    """
    check_writable([json], None)
    file, is_bundled = find_contract(contract)
    loaded = load_finished(file)
    selection = Selection(tuple(sets or ()), tuple(only or ()), tuple(checks or ()))
    set_names = list(dict.fromkeys(kernel.set for kernel in selection.subjects(loaded)[0]))
    machine = choose_machine(backend.value)
    display = open_display()
    display.say(f"Mutating {'the bundled ' * is_bundled}{short_path(file)} on {machine}, seed {seed}")
    fates = campaign.mutate(Run(loaded, machine, selection, seed, jobs, timeout), display, sample, compare_usual)
    statuses = {fate.status for fate in fates.values()}
    if not fates:
        raise NoVerdict("no mutant could be made: the kernels' compiled code has no lines in their own sources")
    closing = usual_lines(fates)
    if "missed" in statuses:
        closing.append("A missed mutant is a gap in the contract, or no bug: then list it under `equivalent`.")
        closing += ["Served shapes and `wide` need a GPU, so a narrowed index is missed here."] * (
            machine.backend == "cpu"
            and any(m.operator == "narrowed index" and f.status == "missed" for m, f in fates.items())
        )
    closing += mutants_lines(fates, set_names, selection.narrowing())
    try:
        if json:
            write_whole(json, mutants_json(fates, closing[-1], machine.backend, seed))
    finally:
        display.say("\n".join(["", *closing]))
    raise typer.Exit(int("missed" in statuses))
