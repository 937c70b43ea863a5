"""`kernelgate mutate`."""

from pathlib import Path
from typing import Annotated

import typer

from contract.cli import options
from contract.cli.outputs import check_writable, write_whole
from contract.errors import NoVerdict, short_path
from contract.spec.paths import find_contract


def mutate(
    contract: options.ContractFile = None,
    sets: options.Sets = None,
    only: options.Only = None,
    checks: options.Checks = None,
    backend: options.BackendName = options.Backend.auto,
    arch: options.Arch = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Try only N mutants, picked by the seed.")
    ] = None,
    missed_in: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Try only the mutants that this JSON report lists as missed.")
    ] = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    sanitize: options.Sanitize = False,
    scheduler: options.Scheduler = None,
    compare_usual: Annotated[
        bool, typer.Option("--compare-usual", help="Also count what one shape with a fixed tolerance would catch.")
    ] = False,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every mutant's result as JSON.")] = None,
) -> None:
    """Plant bugs in the kernels, and report those that the contract misses.

    Exits 0 when none is missed, 1 when one is, and 2 when there is no verdict. An interrupted run resumes.
    """
    from contract.checking import Run
    from contract.dask.client import mutate_on_cluster
    from contract.dask.tasks import RunRequest, pack_contract
    from contract.devices.machine import choose_machine
    from contract.mutation.campaign import Campaign, Wanted
    from contract.report.display import open_display
    from contract.report.mutants import mutants_json, mutants_lines, read_missed, usual_lines
    from contract.report.summary import unmeasured_rounding
    from contract.runner.selection import Selection
    from contract.starter.unfinished import load_finished

    check_writable([json], None)
    wanted = Wanted(sample, read_missed(missed_in) if missed_in else None, compare_usual)
    file, is_bundled = find_contract(contract)
    loaded = load_finished(file)
    selection = Selection(tuple(sets or ()), tuple(only or ()), tuple(checks or ()), sanitize=sanitize)
    set_names = list(dict.fromkeys(kernel.set for kernel in selection.subjects(loaded)[0]))
    display, heading = open_display(), f"Mutating {'the bundled ' * is_bundled}{short_path(file)}"
    if scheduler:
        display.say(f"{heading} on the cluster {scheduler}, seed {seed}")
        request = RunRequest(pack_contract(loaded), backend.value, selection, seed, jobs, timeout, arch=arch)
        used, used_arch, tried = mutate_on_cluster(scheduler, loaded, request, display, wanted)
    else:
        machine = choose_machine(backend.value, arch)
        display.say(f"{heading} on {machine}, seed {seed}")
        campaign = Campaign(Run(loaded, machine, selection, seed, jobs, timeout), display, wanted)
        campaign.check_baseline()
        used, used_arch, tried = machine.backend, machine.arch, campaign.try_mutants()
    if not tried:
        raise NoVerdict("no mutant could be made: the kernels' compiled code has no lines in their own sources")
    missed, closing = [mutant for mutant in tried if mutant.status == "missed"], usual_lines(tried)
    if missed:
        closing.append("A missed mutant is a gap in the contract, or no bug: then list it under `equivalent`.")
    if used == "cpu" and any(mutant.operator == "narrowed index" for mutant in missed):
        closing.append("Some show only at sizes that need a GPU: see --missed-in.")
    narrowing = selection.narrowing() + ([f"--missed-in {short_path(missed_in)}"] if missed_in else [])
    narrowing += [f"--arch {arch}"] if arch else []
    closing += unmeasured_rounding([used_arch] if used == "cpu" else [])
    closing += mutants_lines(tried, set_names, narrowing)
    try:
        if json:
            write_whole(json, mutants_json(tried, closing[-1], used, seed, used_arch))
    finally:
        display.say("\n".join(["", *closing]))
    raise typer.Exit(int(bool(missed)))
