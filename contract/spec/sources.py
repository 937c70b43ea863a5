"""A kernel's source and the local headers that it includes, read once so that every compile sees the same text."""

import functools
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:/\*.*?\*/[ \t]*)*(?:"([^"\n]+)"|<([^>\n]+)>)', re.M)
HAS_INCLUDE = re.compile(r'__has_include(?:_next)?\s*\(\s*(?:"([^"\n]+)"|<([^>\n]+)>)')
_COMPUTED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include(?![ \t]*["<])', re.M)
ARCH_FLAG = re.compile(r"-arch|--gpu-architecture|-gencode|--generate-code|-code|--gpu-code")
_PATH_LIKE = re.compile(r"(?<![\w./-])[\w./-]+\.\w+")


@dataclass(frozen=True)
class Source:
    main: Path
    files: Mapping[Path, str] = field(repr=False)
    include_folders: tuple[Path, ...] = ()
    pre_includes: tuple[Path, ...] = ()
    flags: tuple[str, ...] = ()
    others: tuple[Path, ...] = ()
    """More files to compile, and to link with the main one."""

    @property
    def is_ptx(self) -> bool:
        return self.main.suffix == ".ptx"

    @functools.cached_property
    def fingerprint(self) -> str:
        settings = (self.main, self.others, self.include_folders, self.pre_includes, self.flags)
        return hashlib.sha256(repr((sorted(self.files.items()), settings)).encode()).hexdigest()

    @functools.cached_property
    def included_names(self) -> frozenset[str]:
        return frozenset(quoted or angled for text in self.files.values() for quoted, angled in _includes(text))

    def units(self) -> list["Source"]:
        """Each file to compile, the main one first, with only the headers that it reaches."""
        return self._units

    @functools.cached_property
    def _units(self) -> list["Source"]:
        alone = [replace(self, main=file, others=()) for file in (self.main, *self.others)]
        return [replace(unit, files=_reached(unit)) for unit in alone]

    def edited(self, file: Path, text: str) -> "Source":
        return replace(self, files={**self.files, file: text})


def read_source(
    main: Path,
    include_folders: Sequence[Path] = (),
    pre_includes: Sequence[Path] = (),
    flags: Sequence[str] = (),
    others: Sequence[Path] = (),
) -> Source:
    return with_headers(Source(main, {}, tuple(include_folders), tuple(pre_includes), tuple(flags), tuple(others)))


def with_headers(source: Source) -> Source:
    """Reads every file that the source reaches and does not hold yet."""
    return replace(source, files={**source.files, **_reached(source)})


def _reached(source: Source) -> dict[Path, str]:
    files: dict[Path, str] = {}
    for unit in (source.main, *source.others):
        waiting, seen = [unit, *source.pre_includes], set()
        find = functools.cache(functools.partial(_find, [*source.include_folders, unit.parent]))
        while waiting:
            file = waiting.pop(0)
            if file in seen:
                continue
            seen.add(file)
            held = source.files.get(file, files.get(file))
            files[file] = file.read_text(encoding="utf-8-sig", errors="replace") if held is None else held
            waiting += filter(None, (find(*each) for each in _included_by(file, files, source)))
    return files


def _included_by(file: Path, files: Mapping[Path, str], source: Source) -> Iterator[tuple[str, str | None]]:
    """Each name, with the folder to look in first if it is in quotes."""
    text, beside = files[file], str(file.parent)
    yield from ((quoted or angled, beside if quoted else None) for quoted, angled in _headers_named(text))
    if _has_computed_include(text):
        # `#include MACRO` can name any file that a flag or another line mentions.
        mentioned = (name for each in (*source.flags, *files.values()) for name in _path_like_words(each))
        yield from ((name, beside) for name in dict.fromkeys(mentioned))


@functools.lru_cache(maxsize=4096)
def _includes(text: str) -> list[tuple[str, str]]:
    """Many kernels and controls share a file."""
    return _INCLUDE.findall(text)


@functools.lru_cache(maxsize=4096)
def _headers_named(text: str) -> list[tuple[str, str]]:
    return _includes(text) + HAS_INCLUDE.findall(text)


@functools.lru_cache(maxsize=4096)
def _has_computed_include(text: str) -> bool:
    return bool(_COMPUTED_INCLUDE.search(text))


@functools.lru_cache(maxsize=4096)
def _path_like_words(text: str) -> list[str]:
    """A library such as CUTLASS has hundreds of headers, and dozens of them ask for these."""
    return list(dict.fromkeys(_PATH_LIKE.findall(text)))


def _find(folders: Sequence[Path], name: str, beside: str | None) -> Path | None:
    starts = [beside, *map(str, folders)] if beside else map(str, folders)
    candidates = (os.path.normpath(os.path.join(start, name)) for start in starts)  # noqa: PTH118 (it is much faster)
    return next(map(Path, filter(os.path.isfile, candidates)), None)
