"""The options that several commands share."""

import enum
from pathlib import Path
from typing import Annotated

import typer


class Backend(enum.StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"


ContractFile = Annotated[
    Path | None, typer.Option("--contract", metavar="FILE", help="Default: ./contract.yaml, else the bundled one.")
]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="NAME", help="Only this set. May repeat.")]
Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="TEXT", help="Only kernels whose name holds this, with their controls. May repeat."),
]
Checks = Annotated[list[str] | None, typer.Option("--check", metavar="NAME", help="Only this check. May repeat.")]
BackendName = Annotated[Backend, typer.Option("--backend", help="auto takes the GPU when there is one.")]
Seed = Annotated[int, typer.Option("--seed", metavar="N", help="The same seed gives the same cases.")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", min=1, max=256, metavar="N", help="Default: a worker for each core.")
]
Timeout = Annotated[
    float | None,
    typer.Option("--timeout", min=0.01, max=86400, metavar="SECONDS", help="For one launch. Default: 30, on cpu 120."),
]
