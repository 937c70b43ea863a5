"""Writes a command's report files without ever losing what was there."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import typer

from contract.errors import NoVerdict, short_path

if TYPE_CHECKING:
    from contract.gates.results import Report
    from contract.report.display import Display

_NEVER_A_REPORT = (".cu", ".cuh", ".h", ".hpp", ".ptx", ".py", ".yaml", ".yml")


def check_writable(paths: Iterable[Path | None], baseline: Path | None) -> None:
    """Called before the work, so that a long run does not end with nowhere to write."""
    given = [path for path in paths if path]
    if len({path.resolve() for path in given}) < len(given):
        raise NoVerdict("two reports would be written to the same file")
    for path in given:
        if baseline and path.resolve() == baseline.resolve():
            raise NoVerdict(f"{short_path(path)} is the baseline, and a report would overwrite it; name another file")
        if path.is_dir():
            raise NoVerdict(f"{short_path(path)} is a folder; name a file")
        if path.suffix in _NEVER_A_REPORT and path.exists():
            raise NoVerdict(f"{short_path(path)} looks like a source file, and a report would overwrite it")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NoVerdict(f"cannot write {short_path(path)}: {error.strerror}") from None
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise NoVerdict(f"cannot write {short_path(path)}: permission denied")


def write_whole(path: Path, text: str) -> None:
    """The file holds either its old text or all of the new."""
    try:
        if stream := _stream_at(path):  # it may be redirected to a file, which the SUMMARY has yet to reach
            # The backslash that a log puts into `##[` would spoil JSON, which has an escape of its own.
            stream.write(text.replace("##[", "##\\u005b") if text.startswith("{") else text)
            return
        if path.exists() and not path.is_file():  # such as a pipe
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".kernelgate-") as folder:
            partial = Path(folder, target.name)
            partial.write_text(text, encoding="utf-8")
            partial.replace(target)
    except OSError as error:
        raise NoVerdict(f"cannot write {short_path(path)}: {error.strerror}") from None


def _stream_at(path: Path) -> TextIO | None:
    for number, name, stream in ((1, "stdout", sys.stdout), (2, "stderr", sys.stderr)):
        if str(path) in (f"/dev/{name}", f"/dev/fd/{number}", f"/proc/self/fd/{number}"):
            return stream
    return None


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
            if self._markdown or self._junit:
                self._write_no_verdict(message)
            self._set_old_json_aside()
            raise

    def _write_no_verdict(self, message: str) -> None:
        from contract.report.junit import no_verdict_junit
        from contract.report.markdown import no_verdict_markdown

        for path, render in ((self._markdown, no_verdict_markdown), (self._junit, no_verdict_junit)):
            if path:
                with contextlib.suppress(NoVerdict):  # the first error is the one to tell
                    write_whole(path, render(message))

    def _set_old_json_aside(self) -> None:
        """Kept under another name, since it may be someone's baseline."""
        if self._json and self._json.is_file():
            from contract.report.json_report import read_report

            with contextlib.suppress(NoVerdict, OSError):
                read_report(self._json)
                self._json.replace(self._json.with_name(f"{self._json.name}.previous"))

    def conclude(self, report: "Report", display: "Display") -> None:
        from contract.report.json_report import report_json
        from contract.report.junit import report_junit
        from contract.report.markdown import report_markdown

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
