"""The commands."""

from typing import Annotated

import typer

import contract
from contract.cli import bench, listing, merge, mutate, replay, run, start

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
    app.command("list")(listing.list_contract)
    app.command("merge")(merge.merge)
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
