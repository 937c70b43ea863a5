"""Lets each of a kernel's Python files import the modules beside it, though they share a process.

A launcher and its `same_as` partner may each have a `utils`. Those beside them take turns in `sys.modules`. Any other
import that would get another file's module in place of its own raises an error. `runner/isolation.py` keeps
unrelated kernels apart.
"""

import builtins
import contextlib
import functools
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from contract.errors import short_path
from contract.spec.paths import is_library_file, is_users_file


class Imports:
    def __init__(self) -> None:
        self.folders: list[str] = []
        """Of the files so far, the current one last."""
        self.own_names: set[str] = set()
        """Under which the files themselves are in `sys.modules`."""
        self.has_had_a_conflict = False
        self._current: Path | None = None
        self._hidden: dict[tuple[str, str], dict[str, ModuleType]] = {}
        """By folder and top-level name."""
        self._first_importers: dict[str, Path] = {}
        self._imported_by: dict[str, dict[str, str]] = defaultdict(dict)
        """By the file of a top-level module, the names and files of what it imports."""
        self._unshadowed: set[tuple[object, ...]] = set()

    def enter(self, file: Path) -> None:
        if file is self._current:
            return
        if self._current is None:
            self._wrap_imports()
        self._current, folder = file, str(file.parent)
        if self.folders[-1:] == [folder]:
            return
        for name in _names_in(folder):
            holder = next((each for each in reversed(self.folders) if name in _names_in(each)), folder)
            if holder != folder:
                self._hide(name, holder)
                sys.modules.update(self._hidden.pop((folder, name), {}))
        for entries in (sys.path, self.folders):
            if folder in entries:
                entries.remove(folder)
        sys.path.insert(0, folder)
        self.folders.append(folder)

    def all_modules(self) -> list[Any]:
        """Also those that wait for their folder's turn."""
        return [*sys.modules.values(), *(each for modules in self._hidden.values() for each in modules.values())]

    def users_files(self) -> frozenset[Path]:
        """What the files so far have imported, but for libraries."""
        own = {id(sys.modules.get(name)) for name in (*self.own_names, "__main__")}
        files = filter(None, (file_of(each) for each in self.all_modules() if id(each) not in own))
        theirs = (file for file in files if file.endswith(".py") and is_users_file(file))
        return frozenset(Path(os.path.abspath(file)) for file in theirs if os.path.isfile(file))  # noqa: PTH100, PTH113

    def _hide(self, name: str, folder: str) -> None:
        if name not in sys.modules:
            return
        family = [each for each in list(sys.modules) if each == name or each.startswith(f"{name}.")]
        files = [file for each in family if (file := file_of(sys.modules[each]))]
        if all(file.startswith(f"{folder}/") for file in files) and name not in sys.builtin_module_names:
            self._hidden[folder, name] = {each: sys.modules.pop(each) for each in family}

    def _wrap_imports(self) -> None:
        """Python looks for a module only the first time."""
        own_import, own_import_module = builtins.__import__, importlib.import_module

        @functools.wraps(own_import)
        def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            importer = globals or outside_wrappers(sys._getframe()).f_globals
            if level or not _is_users(importer):
                return own_import(name, globals, locals, fromlist, level)
            with self._importing(name.partition(".")[0], importer):
                return own_import(name, globals, locals, fromlist, level)

        @functools.wraps(own_import_module)
        def import_module(name: str, package: str | None = None) -> ModuleType:
            importer = outside_wrappers(sys._getframe()).f_globals
            if name.startswith(".") or not _is_users(importer):
                return own_import_module(name, package)
            with self._importing(name.partition(".")[0], importer):
                return own_import_module(name, package)

        builtins.__import__, importlib.import_module = import_, import_module  # type: ignore[assignment]

    @contextlib.contextmanager
    def _importing(self, name: str, importer: dict[str, Any]) -> Iterator[None]:
        assert self._current
        if name not in sys.modules:
            self._first_importers[name] = self._current
        elif conflict := self._conflict(name):
            self.has_had_a_conflict = True
            if (first := self._first_importers.get(name, self._current)) != self._current:
                raise ImportError(
                    f"{conflict} for {short_path(first)}, and one process can hold only one of them. To compare two "
                    "versions, check each in a run of its own, and pass one's report to the other as --baseline"
                )
        yield
        holder = str(importer.get("__name__")).partition(".")[0]
        files = [file_of(sys.modules.get(each)) for each in (holder, name)]
        if files[0] and files[1]:
            self._imported_by[files[0]][name] = files[1]

    def _bound_by(self, name: str) -> dict[str, str]:
        """Itself, and what it has imported from other folders. A shared helper stays bound to those."""
        own = file_of(sys.modules[name])
        found, waiting = ({name: own}, [own]) if own else ({}, [])
        seen = set(waiting)
        while waiting:
            holder = waiting.pop()
            for each, file in self._imported_by.get(holder, {}).items():
                found |= {each: file} if _folder_above(file) != _folder_above(holder) else {}
                waiting += {file} - seen
                seen.add(file)
        return found

    def _conflict(self, name: str) -> str | None:
        """Whether a first import would now find one of the user's files in place of one that is loaded."""
        for each, loaded in self._bound_by(name).items():
            if (key := (each, loaded, *sys.path)) not in self._unshadowed:
                found = getattr(PathFinder.find_spec(each), "origin", None)
                if found and not is_library_file(found) and os.path.realpath(found) != os.path.realpath(loaded):
                    return f"`{each}` is {short_path(found)} here, but was {short_path(loaded)}"
                self._unshadowed.add(key)
        return None


def outside_wrappers(frame: FrameType) -> FrameType:
    """The code that imports. Wrappers of an import, here and in `dependencies/hooks.py`, call one another."""
    while frame.f_back and frame.f_code.co_name in ("import_", "import_module"):
        frame = frame.f_back
    return frame


def attributes_of(module: object) -> dict[str, Any]:
    """Without waking a lazy module."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def file_of(module: object) -> str | None:
    return file if isinstance(file := attributes_of(module).get("__file__"), str) else None


def _is_users(namespace: object) -> bool:
    file = namespace.get("__file__") if isinstance(namespace, dict) else None
    return isinstance(file, str) and not is_library_file(file)


def _folder_above(file: str) -> str:
    """Of a top-level module or package."""
    return file.removesuffix("/__init__.py").rpartition("/")[0]


@functools.cache
def _names_in(folder: str) -> frozenset[str]:
    with contextlib.suppress(OSError):
        paths = list(Path(folder).iterdir())
        return frozenset(each.stem for each in paths if each.suffix == ".py" or any(each.glob("*.py")))
    return frozenset()


IMPORTS = Imports()
