"""What an nvcc build has read beyond its source's own files, and whether another build would read the same."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from contract.compile.nvcc import MORE_FLAGS, PATH_LISTS
from contract.spec.sources import HAS_INCLUDE, Source

Headers = Mapping[str, Any]
"""`files` has each one's digest. `found` has the paths under the user's `folders` that are made of `words`."""
_FILE_IN_A_LOG = re.compile(r"(?:^|from )(/[^:\n]+):\d+", re.M)


def describe_headers(source: Source, files: Iterable[str], began: int) -> Headers:
    """A header can also be replaced by a new one, in a folder that is searched earlier.

    Any such path is made of words from the paths that were read, so other new files there cost no build.
    """
    files, named = sorted(files), _named_paths(source)
    users = [file for file in files if file.startswith(named)]
    texts = [*source.files.values(), *(_content(file).decode(errors="replace") for file in users)]
    asked = [quoted or angled for text in texts for quoted, angled in HAS_INCLUDE.findall(text)]
    words = {word for path in (*files, *asked) for word in path.split("/")}
    files += filter(os.path.isfile, named)  # such as a file of options
    folders = sorted({*named, *map(os.path.dirname, users)})
    found = _found(folders, words)
    digests = {file: _digest.__wrapped__(file) for file in files}
    for file in filter(os.path.isfile, {*files, *found}):
        if Path(file).stat().st_ctime_ns >= began:
            digests[file] = uuid.uuid4().hex  # saved during the build, which may have seen either text
    return {"files": digests, "folders": folders, "words": sorted(words), "found": found}


def are_current(headers: Headers) -> bool:
    is_same = all(_digest(file) == each for file, each in headers["files"].items())
    return is_same and _found(headers["folders"], set(headers["words"])) == headers["found"]


def report_headers(headers: Headers, source: Source, log: str = "") -> None:
    """To contract/dependencies, which sees only what Python opens. A new file in these folders may be found first.

    A preprocessor that fails lists no headers, so its log has to do.
    """
    files = {*headers["files"], *filter(os.path.isfile, _FILE_IN_A_LOG.findall(log))}
    folders = [*headers["folders"], *filter(os.path.isdir, headers["found"])]
    sys.audit("kernelgate.headers", files - set(map(str, source.files)), folders)


def _named_paths(source: Source) -> tuple[str, ...]:
    """A relative one leads nowhere, since the build has a folder of its own."""
    flags = [*source.flags, *(flag for name in MORE_FLAGS for flag in os.environ.get(name, "").split())]
    paths = [path for flag in flags if not flag.startswith("-D") for path in re.findall(r"/[^,\"']*", flag)]
    paths += [path for name in PATH_LISTS for path in os.environ.get(name, "").split(":") if path.startswith("/")]
    return (*(path.rstrip("/") or "/" for path in paths), "/usr/local/include")


def _found(folders: Iterable[str], words: set[str]) -> list[str]:
    found, waiting, seen = set(), list(folders), set()
    while waiting:
        folder = waiting.pop()
        if os.path.isdir(folder) and (real := os.path.realpath(folder)) not in seen:  # noqa: PTH112
            seen.add(real)
            with contextlib.suppress(OSError):
                inside = [f"{folder}/{name}" for name in sorted(words.intersection(os.listdir(folder)))]  # noqa: PTH208
                found.update(inside)
                waiting += inside
    return sorted(found)


@functools.cache
def _digest(file: str) -> str:
    """Read once in a process, as sources are."""
    return hashlib.sha256(_content(file)).hexdigest() if os.path.isfile(file) else ""  # noqa: PTH113


def _content(file: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(file).read_bytes()
    return b""
