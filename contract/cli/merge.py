"""`kernelgate merge`."""

from pathlib import Path
from typing import Annotated

import typer

from contract.cli import options
from contract.cli.outputs import ReportFiles
from contract.errors import short_path
from contract.report.display import open_display
from contract.report.json_report import merge_reports, read_report, shard_report


def merge(
    shards: Annotated[list[Path], typer.Argument(metavar="FILES", help="The JSON report of every shard.")],
    json: options.Json = None,
    markdown: options.Markdown = None,
    junit: options.Junit = None,
) -> None:
    """Join the reports of `run --shard` into the verdict that one run would give.

    Exits as that run would, or with 2 if a shard is missing or belongs to another run.
    """
    files = ReportFiles(json, markdown, junit, inputs=shards)
    with files.recording_no_verdict():
        report = merge_reports(
            [(short_path(file), shard_report(short_path(file), read_report(file))) for file in shards]
        )
    files.conclude(report, open_display())
