"""The commands, and how the program ends."""

import io
import signal
import sys
import traceback
from typing import Annotated

import typer

import contract
from contract.cli import listing, mutate, replay, run, start
from contract.errors import NoVerdict
from contract.report.text import printable

INTERRUPTED = 130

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
    app.command("mutate")(mutate.mutate)
    app.command("replay")(replay.replay)
    app.command("schema")(start.schema)
    app.command("workflow")(start.workflow)
    _start(app)


def run_contract() -> None:
    """`python run_contract.py` is `kernelgate run`."""
    app = typer.Typer(**_SETTINGS)  # type: ignore[arg-type]
    app.command()(run.run)
    _start(app)


def _start(app: typer.Typer) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Both unwind the stack, which stops the workers.
    signal.signal(signal.SIGINT, lambda *_: _exit(INTERRUPTED, "interrupted"))
    signal.signal(signal.SIGTERM, lambda *_: _exit(128 + signal.SIGTERM, "terminated"))
    try:
        app()
    except NoVerdict as error:
        _exit(2, f"error: {printable(str(error))}")
    except Exception:
        # Python would exit 1, which says that a kernel fails.
        _exit(2, f"error: Kernelgate itself failed; please report this.\n{traceback.format_exc()}")


def _exit(code: int, message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    raise SystemExit(code)
