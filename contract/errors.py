"""The errors that end a run without a verdict, and the one that a launcher may raise."""

import difflib
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Refused(Exception):
    """Raised by a Python launcher for a derived shape that it does not serve."""


class NoVerdict(Exception):
    """The run cannot say whether the kernels hold. The message is for the user; the exit code is 2."""


@dataclass(frozen=True)
class Location:
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}"

    def error(self, message: str) -> NoVerdict:
        return NoVerdict(f"{self}: {message}")


def short_path(path: Path | str) -> str:
    """The path from the working folder, where it lies inside it."""
    return path_from(os.getcwd(), str(path))  # noqa: PTH109


@functools.lru_cache(maxsize=1024)
def path_from(folder: str, path: str) -> str:
    relative = os.path.relpath(path, folder)
    return path if relative.startswith("..") else relative


def printable(text: str) -> str:
    """Users' text can hold anything; escape codes must not reach a terminal or an XML file."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6)
    return by_lower_case[matches[0]] if matches else None


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """A message for a name that does not exist, with the likely fix."""
    names = list(dict.fromkeys(choices))
    if match := closest(word, names):
        return f"unknown {kind} '{word}'; did you mean '{match}'?"
    if not names:
        return f"unknown {kind} '{word}'; there are none"
    return f"unknown {kind} '{word}'; choose from {', '.join(names[:30])}{' ...' if len(names) > 30 else ''}"
