"""Whose code is running: the user's, a library's or the checker's."""

import functools
import os
import re
import sys
from enum import Enum, auto
from types import FrameType
from typing import NamedTuple

from contract.spec.paths import PACKAGE, STANDARD_LIBRARY, is_in_site_packages

_HOOKS = (f"{PACKAGE}/dependencies/", f"{PACKAGE}/spec/imports.py")
_TOP_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_KNOWN_PACKAGES = re.compile(
    r"contract|numpy|ml_dtypes|llvmlite|_?yaml|pydantic_core|gguf|(func)?torch(gen)?|triton|cupy\w*|cuda|nvidia"
)
"""What their native code reads, and the programs that they start, are accounted for."""


class Author(Enum):
    PYTHON = auto()
    CHECKER = auto()
    LIBRARY = auto()
    USER = auto()


@functools.cache
def author_of(file: str) -> Author:
    if file.startswith("<") or (real := os.path.realpath(file)).startswith(_HOOKS):
        return Author.PYTHON  # the hooks only pass a call on
    if real.startswith(f"{PACKAGE}/") and not real.startswith(f"{PACKAGE}/suite/"):
        return Author.CHECKER
    if is_in_site_packages(file):
        return Author.LIBRARY
    return Author.PYTHON if file.startswith(STANDARD_LIBRARY) else Author.USER


@functools.cache
def foreign_package(file: str) -> str | None:
    """The installed package that a file belongs to, unless it is a known one."""
    match = _TOP_PACKAGE.match(file)
    return match[1] if match and not _KNOWN_PACKAGES.fullmatch(match[1]) else None


@functools.cache
def is_routine_import(name: str, importer: str) -> bool:
    """Libraries import on their hot paths, and such an import leads to nothing of the user's."""
    top = name.partition(".")[0]
    is_known = not top or top in sys.stdlib_module_names or bool(_KNOWN_PACKAGES.fullmatch(top))
    return is_known and author_of(importer) in (Author.CHECKER, Author.LIBRARY)


class Callers(NamedTuple):
    author: Author
    """Of the nearest caller outside Python's own library."""
    file: str
    """That caller's."""
    through: list[str]
    """The files of Python's own library that lie between."""
    users_files: list[str]
    """All that are on the stack."""
    packages: list[str]
    """The foreign ones that are on the stack."""
    own_file: str
    """The checker's nearest, from the package's folder."""

    @property
    def is_foreign(self) -> bool:
        """The nearest is the user's or a foreign package's, and so may do anything."""
        return self.author is Author.USER or foreign_package(self.file) is not None

    def came_through(self, *modules: str) -> bool:
        return any(module in file for file in self.through for module in modules)


def callers_of(frame: FrameType | None, outermost: FrameType | None) -> Callers:
    files = []
    while frame:
        files.append(frame.f_code.co_filename)
        frame = None if frame is outermost else frame.f_back
    nearest = next((at for at, file in enumerate(files) if author_of(file) is not Author.PYTHON), len(files))
    file = files[nearest] if nearest < len(files) else "<thread>"
    through = [each.removeprefix(STANDARD_LIBRARY) for each in files[:nearest] if not each.startswith(_HOOKS)]
    users = [os.path.abspath(each) for each in dict.fromkeys(files) if author_of(each) is Author.USER]  # noqa: PTH100
    own = next((each for each in files if author_of(each) is Author.CHECKER), "")
    packages = list(dict.fromkeys(filter(None, map(foreign_package, files))))
    return Callers(author_of(file), file, through, users, packages, own.rpartition("/contract/")[2])
