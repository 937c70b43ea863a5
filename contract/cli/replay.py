"""`kernelgate replay`."""

from pathlib import Path
from typing import Annotated

import typer

from contract.cli import options


def replay(
    file: Annotated[Path, typer.Argument(help="A reproducer that a failing run saved.")],
    contract: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this contract's kernel on the saved inputs, to try a fix.")
    ] = None,
    backend: options.BackendName = options.Backend.auto,
    arch: Annotated[
        str | None, typer.Option(metavar="sm_XX", help="The GPU to emulate. Default: the one that it was found on.")
    ] = None,
    timeout: options.Timeout = None,
) -> None:
    """Rerun a saved failure. It runs the code in the file, so replay only what you trust.

    Exits 1 when it fails again, 0 when it does not, and 2 when it cannot run here.
    """
    from contract.replaying import replay_file

    raise typer.Exit(replay_file(file, contract, backend.value, arch, timeout).exit_code)
