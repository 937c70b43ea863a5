"""`kernelgate init`, `kernelgate schema` and `kernelgate workflow`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from contract.errors import NoVerdict, printable, short_path
from contract.spec.paths import bundled_suite

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp", ".cc", ".ptx", ".py")


def init(
    target: Annotated[
        Path, typer.Argument(metavar="[FOLDER | FILE.cu | FILE.py]", help="Default: this folder.", show_default=False)
    ] = Path(),
    entry: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kernel to draft for, such as gemv or 'gemm<half, 64>'.")
    ] = None,
    contract: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where the draft goes. Default: ./contract.yaml.")
    ] = None,
    call: Annotated[
        str | None, typer.Option(metavar="NAME", help="The host function to draft for, such as 'ops::gemv<half>'.")
    ] = None,
) -> None:
    """Write a small working project, or draft a contract for a CUDA or Triton file. Never overwrites a file."""
    from contract.starter.files import create_all, starter_files, with_schema

    if target.suffix.lower() in _SOURCE_SUFFIXES:
        from contract.starter.draft import draft_files
        from contract.starter.triton_draft import draft_triton_files

        contract = contract or Path("contract.yaml")
        if contract.suffix not in (".yaml", ".yml"):
            raise NoVerdict(f"--contract names the file to write, and {short_path(contract)} does not end in .yaml")
        if entry and call:
            raise NoVerdict("give --entry for a kernel or --call for a host function, not both")
        draft = draft_triton_files if target.suffix.lower() == ".py" else draft_files
        files, choice = draft(target, entry, call, contract)
        advice, next_step = "put the draft elsewhere with --contract FILE", "fill in each TODO, then run"
    elif os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise NoVerdict(f"{short_path(target)} is neither a folder nor a CUDA source file nor a Python file")
    elif entry or call or contract:
        raise NoVerdict(
            "--entry, --call and --contract are for a draft; name its source, as in `kernelgate init my.cu`"
        )
    else:
        contract = target / "contract.yaml"
        files, choice, advice, next_step = starter_files(target), "", "name another folder", "run"
    files = with_schema(files, contract.parent)
    create_all(files, advice)
    option = "" if short_path(contract) == "contract.yaml" else f" --contract {shlex.quote(short_path(contract))}"
    if choice:
        print(printable(choice))
    print(printable(f"Wrote {', '.join(map(short_path, files))}\nNext, {next_step}: kernelgate run{option}"))


def schema() -> None:
    """Print the JSON Schema of contract.yaml, for editors."""
    from contract.starter.files import schema_text

    print(schema_text(), end="")


def workflow() -> None:
    """Print a GitHub Actions workflow that checks ./contract.yaml."""
    print((bundled_suite() / "examples" / "github-workflow.yml").read_text(encoding="utf-8"), end="")
