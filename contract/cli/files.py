"""Writes a command's output files without ever losing what was there."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from contract.errors import NoVerdict, short_path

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
        if path == Path("/dev/stdout"):  # it may be redirected to a file, which the SUMMARY has yet to reach
            sys.stdout.write(text)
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
