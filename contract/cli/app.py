"""The table of commands, and the two that need no file of their own: `list` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

import contract
from contract.cli import bench, mutate, options, replay, run, start
from contract.cli.outputs import ReportFiles
from contract.errors import printable, short_path
from contract.spec.paths import find_contract

_SETTINGS = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"kernelgate {contract.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Checks CUDA kernels against their contracts, on a GPU or on a CPU."""


def main() -> None:
    app = typer.Typer(no_args_is_help=True, callback=_root, **_SETTINGS)  # type: ignore[arg-type]
    app.command("init")(start.init)
    app.command("run")(run.run)
    app.command("list")(list_contract)
    app.command("merge")(merge)
    app.command("mutate")(mutate.mutate)
    app.command("bench")(bench.bench)
    app.command("replay")(replay.replay)
    app.command("schema")(start.schema)
    app.command("workflow")(start.workflow)
    app()


def run_contract() -> None:
    """`python run_contract.py` is `kernelgate run`."""
    app = typer.Typer(**_SETTINGS)  # type: ignore[arg-type]
    app.command()(run.run)
    app()


def list_contract(contract: options.ContractFile = None, sets: options.Sets = None, only: options.Only = None) -> None:
    """List the sets, kernels and controls of a contract, and the checks that have no control."""
    from contract.dependencies.remembering import remembered

    file, is_bundled = find_contract(contract)

    def make() -> list[str]:
        from contract.starter.unfinished import load_finished

        loaded = load_finished(file)
        from contract.cli.listing import listing

        return listing(loaded, sets or [], only or [])

    # Which checks apply is known only to the whole checker, and importing that takes most of the time.
    lines = remembered(("list", Path.cwd(), file, sets, only), make)
    print(printable("\n".join([f"{'the bundled ' * is_bundled}{short_path(file)}", *lines])))


def merge(
    shards: Annotated[list[Path], typer.Argument(metavar="FILES", help="The JSON report of every shard.")],
    json: options.Json = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
) -> None:
    """Join the reports of `run --shard` into the verdict that one run would give.

    Exits as that run would, or with 2 if a shard is missing or belongs to another run.
    """
    from contract.report.display import open_display
    from contract.report.json_report import merge_reports, read_shard

    files = ReportFiles(json, markdown, junit, inputs=shards)
    with files.recording_no_verdict():
        report = merge_reports([(short_path(file), read_shard(file)) for file in shards])
    files.conclude(report, open_display())
