"""`kernelgate bench`."""

import sys
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from contract.cli import options
from contract.cli.outputs import check_writable, write_whole
from contract.errors import NoVerdict, printable
from contract.spec.paths import find_contract

Texts = list[str] | None


def bench(
    contract: options.ContractFile = None,
    sets: options.Sets = None,
    kernel: Annotated[Texts, typer.Option(metavar="NAME", help="Only this kernel. May repeat.")] = None,
    against: Annotated[Texts, typer.Option(metavar="NAME", help="Compare it with this kernel. May repeat.")] = None,
    variant: Annotated[
        Texts,
        typer.Option(
            metavar="NAME:CHANGE", help="Compare it with itself under PARAM=VALUE, -DMACRO=VALUE or SCRATCH=None."
        ),
    ] = None,
    switch: Annotated[
        Texts, typer.Option(metavar="NAME:CHANGE", help="A change to try alone, with all others, and left out.")
    ] = None,
    shape: Annotated[
        Texts, typer.Option(metavar="DIM=SIZE,...", help="In place of `served`, whose first gives the other dims.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=5, max=1000, metavar="N", help="Runs of each arm.")] = 11,
    allow_busy: Annotated[
        bool, typer.Option("--allow-busy", help="Time on a busy GPU or host too; the report says so.")
    ] = False,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report here.")] = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the figures as JSON.")] = None,
) -> None:
    """Time kernels at their served shapes, each against its `same_as` partner or the arms that you name.

    Exits 0 with figures, 1 when an arm fails gate 1 or `same_as`, and 2 without an idle GPU.
    """
    from contract.bench import campaign
    from contract.bench.arms import Request, parse_change, parse_shape, plan_comparisons
    from contract.bench.figures import exit_code, report_figures
    from contract.bench.markdown import figures_markdown
    from contract.devices.machine import choose_machine
    from contract.report.environment import describe_environment
    from contract.starter.unfinished import load_finished

    check_writable([markdown, json], None)
    file, _ = find_contract(contract)
    request = Request(
        sets=sets or (),
        kernels=kernel or (),
        against=against or (),
        variants=[parse_change("--variant", text) for text in variant or ()],
        switches=[parse_change("--switch", text) for text in switch or ()],
        shapes=[parse_shape(text) for text in shape or ()],
    )
    loaded = load_finished(file)
    comparisons = plan_comparisons(loaded, request)
    machine = choose_machine("auto")
    if machine.backend != "cuda":
        raise NoVerdict("bench needs a GPU, and none was found; the cpu backend checks kernels but cannot time them")
    settings = campaign.Settings(machine, rounds, seed, jobs, timeout, allow_busy)
    results, busy = campaign.bench(comparisons, settings, lambda line: print(printable(line), file=sys.stderr))
    figures = report_figures(results, busy, settings, describe_environment(machine, loaded))
    page = figures_markdown(figures)
    print(page, end="", flush=True)
    for path, text in ((markdown, page), (json, dumps(figures, indent=2) + "\n")):
        if path:
            write_whole(path, text)
    raise typer.Exit(exit_code(results))
