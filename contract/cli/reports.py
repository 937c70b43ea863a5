"""The report files of a command that ends in a SUMMARY line."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from contract.cli.files import check_writable, write_whole
from contract.errors import NoVerdict, short_path
from contract.gates.results import Report
from contract.report.display import Display
from contract.report.junit import no_verdict_junit, report_junit
from contract.report.markdown import no_verdict_markdown, report_markdown
from contract.report.stored import read_report, report_json


class ReportFiles:
    def __init__(
        self,
        json: Path | None,
        markdown: Path | None,
        junit: Path | None,
        *,
        baseline: Path | None = None,
        inputs: Sequence[Path] = (),
    ) -> None:
        self._json, self._markdown, self._junit = json, markdown, junit
        check_writable((json, markdown, junit), baseline)
        for path in filter(None, (json, markdown, junit)):
            if any(path.resolve() == each.resolve() for each in inputs):
                raise NoVerdict(f"{short_path(path)} is being read, and a report would overwrite it; name another file")

    @contextlib.contextmanager
    def recording_no_verdict(self) -> Iterator[None]:
        """An earlier run's green receipt must not stand for a run that ended without a verdict."""
        try:
            yield
        except BaseException as error:
            message = f"error: {error}" if isinstance(error, NoVerdict) else "The run did not finish; see its log."
            for path, render in ((self._markdown, no_verdict_markdown), (self._junit, no_verdict_junit)):
                if path:
                    with contextlib.suppress(NoVerdict):  # the first error is the one to tell
                        write_whole(path, render(message))
            self._set_old_json_aside()
            raise

    def _set_old_json_aside(self) -> None:
        """Kept under another name, since it may be someone's baseline."""
        if self._json and self._json.is_file():
            with contextlib.suppress(NoVerdict, OSError):
                read_report(self._json)
                self._json.replace(self._json.with_name(f"{self._json.name}.previous"))

    def conclude(self, report: Report, display: Display) -> None:
        try:
            for path, render in (
                (self._json, report_json),
                (self._markdown, report_markdown),
                (self._junit, report_junit),
            ):
                if path:
                    write_whole(path, render(report))
        finally:
            display.conclude(report)
        raise typer.Exit(report.exit_code)
