"""Decides whom each read of a process concerns.

Kernels share a worker, and a Python file may keep what it has read for the next kernel that calls it. So a read counts
for the running kernel and for each of the user's files on the stack. Where a library or an earlier build may keep it,
it counts for everyone. What a foreign package does out of sight counts for those that import it.
"""

import contextlib
import functools
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from contract.dependencies.caches import is_compiled
from contract.dependencies.callers import Author, Callers, author_of, callers_of, foreign_package
from contract.dependencies.hooks import follow_code, follow_files, tell
from contract.dependencies.log import EVERYONE, LOADING, LogWriter
from contract.dependencies.native import reads_of_library, reads_of_linking, reads_of_loading, reads_of_object
from contract.dependencies.states import ENVIRONMENT, SHELLS_OWN, Dependency, Kind, is_installed, state_of
from contract.spec.imports import IMPORTS, attributes_of, file_of
from contract.spec.paths import PACKAGE

_KEEPS_NOTHING = re.compile(r"-packages/(numpy|torch|triton|yaml|gguf)/")
"""These read a file anew whenever they are asked to."""
_LOADS_FOR_ITS_CALLER = re.compile(r"/torch/_ops\.py|/numpy/ctypeslib")
_BUILD_TOOLS = ("ninja", "make", "cmake", "nvcc", "sh", "bash")
_NOT_FILES = ("/proc/", "/sys/", "/memfd:", "/dev/null", "/dev/zero", "/dev/nvidia", "/dev/urandom")
_UP_TO_THE_LAST_PARENT = re.compile(r"(.*/)?\.\.(/+|$)")
_MAPPED_CODE = re.compile(r"^\S+ r.x. \S+ \S+ \S+ +(/.*?)(?: \(deleted\))?$", re.M)


class Account(NamedTuple):
    """Where reads are noted, and under which owner."""

    log: Path
    owner: str
    is_the_checkers: bool = False
    """The checker's own reads are what counts, as when it loads a contract."""


@contextlib.contextmanager
def tracking(account: Account | None) -> Iterator[None]:
    if account is None:
        yield
        return
    tracker = _tracker()
    follow_files(tracker)
    if not account.is_the_checkers:
        follow_code(tracker)
    tracker.log = None  # its own write is no read to follow
    tracker.begin(account, sys._getframe(2))
    try:
        yield
    finally:
        if account.is_the_checkers:
            tracker.log = tracker.account = None
        else:
            tell(tracker.note_loaded_code)  # and it goes on following, since a thread may outlive its job


def loading(log: Path) -> contextlib.AbstractContextManager[None]:
    return tracking(Account(log, LOADING, is_the_checkers=True))


def current_account() -> Account | None:
    """For a process that does a part of this one's work."""
    return _tracker().account


@functools.cache
def _tracker() -> "Tracker":
    return Tracker()


class Tracker:
    def __init__(self) -> None:
        self.account: Account | None = None
        self.log: LogWriter | None = None
        self._temporary: set[Any] = set()
        self._last_log: Path | None = None
        self._noted: set[tuple[str, Dependency]] = set()
        self._files: set[str] = set()
        self._owner, self._is_the_checkers, self._has_new_code = EVERYONE, False, True
        self._outermost: FrameType | None = None

    def begin(self, account: Account, outermost: FrameType) -> None:
        if account.log != self._last_log:
            self._last_log, self._noted, self._files = account.log, set(), set()
        self._owner, self._is_the_checkers, self._outermost = account.owner, account.is_the_checkers, outermost
        self._has_new_code |= (account.owner, _PRESENT) not in self._noted
        log = LogWriter(account.log)
        self._add(log, [account.owner], _PRESENT)
        self.account, self.log = account, log

    def opening(self, path: Any, mode: str | None, flags: int) -> None:
        file = None if "/__pycache__/" in str(path) else self._absolute(path)
        if file is None or file.startswith(f"{PACKAGE}/") or is_compiled(file):
            return
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._note([self._owner], Dependency(Kind.WRITTEN, file))
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL | os.O_DIRECTORY):
            if is_installed(file):
                self._note([EVERYONE], Dependency(Kind.FILE, file))
            elif mode or not self._callers().came_through("shutil.py"):  # `rmtree` opens folders by relative names
                self._note(self._owners(), Dependency(Kind.FILE, file))

    def renaming(self, source: Any, target: Any, *_: Any) -> None:
        self.opening(target, None, os.O_WRONLY)

    def making_temporary(self, path: Any) -> None:
        self._temporary.add(path)

    def compiled_with(self, headers: Iterable[str], folders: Iterable[str]) -> None:
        for header in headers:
            self._note([EVERYONE], Dependency(Kind.FILE, header))
        for folder in folders:
            self._note([EVERYONE], Dependency(Kind.LISTING, folder))

    def linking(self, objects: Iterable[bytes], flags: Iterable[str]) -> None:
        name = "its host code"
        self._note_for_callers(reads_of_linking(flags, name).union(*(reads_of_object(each, name) for each in objects)))

    def loading_library(self, library: Any) -> None:
        self._has_new_code = True
        name, callers = os.fsdecode(library or "libc.so"), self._callers()
        if "/" in name:
            self.opening(name, None, os.O_RDONLY)
        if callers.is_foreign or _LOADS_FOR_ITS_CALLER.search(callers.file):
            self._note_for_callers(reads_of_loading(name))

    def opening_database(self, name: Any) -> None:
        file = os.fsdecode(name).removeprefix("file:").partition("?")[0]
        for each in (file, f"{file}-wal"):
            self.opening(each, None, os.O_RDONLY if "mode=ro" in os.fsdecode(name) else os.O_RDWR)

    def loading_module(self, name: str, file: str | None, *_: Any) -> None:
        self._has_new_code = True
        if file:
            self.opening(file, None, os.O_RDONLY)
        elif "." not in name:
            self._note_places(name)

    def imported(self, name: str, package: str | None, members: Sequence[str], caller: FrameType | None) -> None:
        if name.startswith("."):
            name = importlib.util.resolve_name(name, package) if package else ""
        top, importer = name.partition(".")[0], caller.f_code.co_filename if caller else "<thread>"
        if foreign_package(importer) != top and _is_foreign(top) and self._callers().is_foreign:
            self._note_for_callers([Dependency(Kind.PACKAGE, top)])
        is_by_user = author_of(importer) is Author.USER
        if not name or not (is_by_user or _users_file(name)):
            return
        parts, module = name.split("."), sys.modules.get(name)
        members = attributes_of(module).get("__all__", ()) if "*" in members else members
        for each in [*(".".join(parts[: at + 1]) for at in range(len(parts))), *(f"{name}.{m}" for m in members)]:
            self._note_places(each)
            if file := _users_file(each):
                self._note([self._owner, *self._callers().users_files], Dependency(Kind.FILE, file))

    def looking_for(self, path: Any, caller: FrameType | None) -> None:
        if self._is_the_checkers and (self._owner, Dependency(Kind.PATH, str(path))) in self._noted:
            return  # a contract's kernels look for the same headers, and a look at the stack takes long
        if (file := self._absolute(path)) and not is_installed(file) and self._is_asked_for(self._callers()):
            kinds = [Kind.PATH, *[Kind.TIMES] * _may_want_times(caller)]
            self._note_for_callers(Dependency(kind, file) for kind in kinds)

    def listing(self, path: Any) -> None:
        folder = self._absolute("." if path is None else path)
        if folder and not is_installed(f"{folder}/") and self._is_asked_for(self._callers()):
            self._note_for_callers([Dependency(Kind.LISTING, folder)])

    def reading_variable(self, name: str | bytes, caller: FrameType | None) -> None:
        """A library copies the whole environment only to hand it on."""
        dependency = Dependency(Kind.VARIABLE, os.fsdecode(name))
        if (EVERYONE, dependency) not in self._noted and dependency.subject not in SHELLS_OWN:
            author, is_a_copy = self._callers().author, caller and caller.f_code.co_name in ("copy", "__iter__")
            if author is Author.USER or (author is Author.LIBRARY and not is_a_copy):
                self._note([EVERYONE], dependency)

    def listing_variables(self) -> None:
        if self._callers().is_foreign:
            self._note_for_callers([ENVIRONMENT])

    def starting(self, program: Any = "sh", *_: Any) -> None:
        """What another program reads cannot be seen. The checker and Triton give their compilers only what was seen."""
        name, callers = Path(os.fsdecode(program)).name, self._callers()
        if found := shutil.which(os.fsdecode(program)):
            self._note([EVERYONE], Dependency(Kind.FILE, os.path.realpath(found)))
        unseen = Dependency(Kind.UNSEEN, "its Python starts another program")
        builds = callers.author is Author.LIBRARY and name in _BUILD_TOOLS and (callers.users_files or callers.packages)
        if callers.author is Author.PYTHON:  # in a thread of a pool, on whoever's behalf
            self._note([EVERYONE], unseen)
        elif builds:
            self._note(self._on_the_stack(callers), unseen)
        elif callers.is_foreign and not callers.came_through("platform.py", "ctypes/util.py"):
            self._note_for_callers([unseen])

    def connecting(self, _: Any, address: Any) -> None:
        callers = self._callers()
        if callers.is_foreign or (isinstance(address, tuple) and callers.users_files):
            self._note(self._on_the_stack(callers), Dependency(Kind.UNSEEN, "its Python uses the network"))

    def note_for_the_job(self, dependency: Dependency) -> None:
        self._note([self._owner], dependency)

    def note_loaded_code(self) -> None:
        """What was imported before the hooks were there, and the native code that other native code has loaded."""
        if not self._has_new_code:
            return
        self._has_new_code = False
        modules = set(filter(None, map(file_of, IMPORTS.all_modules())))
        for file in (file for file in modules if file.endswith(".so")):
            if owner := foreign_package(file) or (author_of(file) is Author.USER and self._absolute(file)):
                for each in reads_of_library(file, Path(owner).name):
                    self._note([owner], each)
        installed = set(filter(is_installed, modules))
        native = set(_MAPPED_CODE.findall(os.fsdecode(Path("/proc/self/maps").read_bytes())))
        for file in (installed | native) - self._files:
            if self._absolute(file) and not file.startswith(f"{PACKAGE}/"):
                self._note([EVERYONE], Dependency(Kind.FILE, file))

    def _note_places(self, module: str) -> None:
        """Where a new file would be found in its place, or would make a failed import succeed."""
        package, _, name = module.rpartition(".")
        for folder in list(attributes_of(sys.modules.get(package)).get("__path__", ()) if package else sys.path):
            if (place := self._absolute(folder or ".")) and not is_installed(f"{place}/"):
                self._note([EVERYONE], Dependency(Kind.MODULE, f"{place}/{name}"))

    def _callers(self) -> Callers:
        return callers_of(sys._getframe(), self._outermost)

    def _note_for_callers(self, dependencies: Iterable[Dependency]) -> None:
        """A foreign package answers for itself, since it may only be one that PyTorch has imported."""
        callers = self._callers()
        package = foreign_package(callers.file)
        for each in dependencies:
            self._note([package] if package else self._on_the_stack(callers), each)

    def _on_the_stack(self, callers: Callers) -> list[str]:
        return [self._owner, *callers.users_files, *callers.packages]

    def _owners(self) -> list[str]:
        callers = self._callers()
        # What the checker keeps is named by the contract, or by `compiled_with`.
        is_own = callers.author is Author.CHECKER or callers.own_file.startswith("cases/stored/")
        is_library = callers.author is Author.LIBRARY and not _KEEPS_NOTHING.search(callers.file)
        may_be_kept = not callers.users_files or (is_library and not callers.came_through("importlib"))
        may_be_kept |= callers.came_through("zipimport") and not callers.came_through("runpy")
        return [EVERYONE] if may_be_kept and not is_own else [self._owner, *callers.users_files]

    def _is_asked_for(self, callers: Callers) -> bool:
        """By the user's code, or by the search for the headers of an extension that it loads."""
        if callers.came_through("importlib/", "<frozen importlib", "linecache.py", "inspect.py", "tempfile.py"):
            return callers.author is Author.USER and callers.came_through("importlib/resources")
        is_for_headers = callers.own_file == "spec/sources.py" and bool(callers.users_files)
        is_own = callers.author is Author.CHECKER and (self._is_the_checkers or is_for_headers)
        return is_own or callers.is_foreign

    def _absolute(self, path: Any) -> str | None:
        """None for what is no lasting file."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        text = os.fsdecode(path)
        # Through a link, `..` does not cancel the name before it. A link after it may yet be led elsewhere.
        if up := _UP_TO_THE_LAST_PARENT.match(text):
            text = str(Path(os.path.realpath(up[0]), text[up.end() :]))
        file = os.path.abspath(text)  # noqa: PTH100
        folder = file
        while folder and folder not in self._temporary:
            folder = folder[: max(folder.rfind("/"), folder.rfind("."))]  # Triton adds a suffix to a temporary name
        return None if folder or file.startswith(_NOT_FILES) else file

    def _note(self, owners: list[str], dependency: Dependency) -> None:
        if self.log:
            self._add(self.log, owners, dependency)

    def _add(self, log: LogWriter, owners: list[str], dependency: Dependency) -> None:
        if new := [owner for owner in owners if (owner, dependency) not in self._noted]:
            self._noted.update((owner, dependency) for owner in new)
            if dependency.kind is Kind.FILE:
                file = dependency.subject
                self._files.update([file] if is_installed(file) else [file, os.path.realpath(file)])
            # A variable counts with the value that the run started with, whatever it has been set to here.
            is_known = dependency.kind is not Kind.VARIABLE and not is_installed(dependency.subject)
            log.add(new, dependency, state_of(dependency) if is_known else None)


_PRESENT = Dependency(Kind.WRITTEN, "")
"""Shows that an owner's work was followed, even if it read nothing."""


def _may_want_times(caller: FrameType | None) -> bool:
    """Of the caller of `os.stat`. Most only ask whether a file exists."""
    while caller and caller.f_code.co_name in ("stat", "lstat"):  # pathlib's
        caller = caller.f_back
    code = caller and caller.f_code
    return bool(code and (code.co_name in ("getmtime", "getctime") or author_of(code.co_filename) is Author.USER))


def _is_foreign(module: str) -> bool:
    attributes = attributes_of(sys.modules.get(module))
    place = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    return isinstance(place, str) and foreign_package(place) is not None


def _users_file(module: str) -> str | None:
    file = file_of(sys.modules.get(module))
    return os.path.abspath(file) if file and author_of(file) is Author.USER else None  # noqa: PTH100
