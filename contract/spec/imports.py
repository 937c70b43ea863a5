"""Lets each Python file of a contract import what it would in a process of its own, though kernels share a worker.

Two files may each have a `utils`, or put two versions of one package on `sys.path`. So each has a scope: its own
`sys.path`, and its own view of the user's modules. A module that both find in the same place still runs only once,
because a second run would register its operators again.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from contract.errors import short_path
from contract.spec.paths import is_in_site_packages

_ONE_IN_A_PROCESS = ("contract", "cupy", "torch", "triton")
"""The checker uses these between the user's calls."""


@dataclass(eq=False)
class _Package:
    """A top-level module, with those below it. It is also the loader that brings them back into `sys.modules`."""

    names: set[str] = field(default_factory=set)
    hidden: dict[str, ModuleType] = field(default_factory=dict)
    prepends: list[str] = field(default_factory=list)
    appends: list[str] = field(default_factory=list)
    """What importing it has added to `sys.path`."""

    def hide(self) -> None:
        self.hidden |= {name: sys.modules.pop(name) for name in self.names if name in sys.modules}

    def show(self) -> None:
        sys.modules.update(self.hidden)
        self.hidden = {}

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.show()  # an import returns what is in `sys.modules`, and a caller of this method keeps `module`
        vars(module).update(vars(sys.modules[module.__name__]))
        rest = [entry for entry in sys.path if entry not in self.prepends]
        sys.path[:] = [*self.prepends, *rest, *(entry for entry in self.appends if entry not in rest)]

    def follow(self, spec: ModuleSpec) -> None:
        self.names.add(spec.name)
        if not isinstance(spec.loader, SourceFileLoader):
            return
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            before = set(sys.path)
            execute(module)
            last = max((at for at, entry in enumerate(sys.path) if entry in before), default=0)
            self.prepends[:0] = [entry for entry in sys.path[:last] if entry not in {*before, *self.prepends}]
            self.appends += sys.path[last + 1 :]

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]


@dataclass(eq=False)
class _Scope:
    file: Path
    path: list[str]
    packages: dict[str, _Package] = field(default_factory=dict)


class ImportScopes:
    """A finder for `sys.meta_path`. It is asked only for what is not in `sys.modules`."""

    def __init__(self) -> None:
        self.companions: Sequence[Path] = ()
        """The running kernel's files. What one of them cannot find, it may take from the folders of the others."""
        self._scopes: dict[Path, _Scope] = {}
        self._current: _Scope | None = None
        self._common_path: list[str] = []
        self._packages: dict[str, dict[tuple[str, ...], _Package]] = {}
        """By name, and then by where it was found."""
        self._first_importers: dict[str, _Scope] = {}
        """Of the installed packages, which all scopes share."""

    def enter(self, file: Path) -> None:
        if self._current is None:
            self._common_path = sys.path[:]
            sys.meta_path.insert(0, self)
        elif self._current.file == file:
            return
        else:
            self._current.path = sys.path[:]
            for package in self._current.packages.values():
                package.hide()
        if file not in self._scopes:
            self._scopes[file] = _Scope(file, [str(file.parent), *self._common_path])
        self._current = self._scopes[file]
        sys.path[:] = self._current.path
        for package in self._current.packages.values():
            package.show()

    def all_modules(self) -> Iterator[Any]:
        """Also those that the current scope does not see."""
        yield from list(sys.modules.values())
        for package in self._every_package():
            yield from list(package.hidden.values())

    def is_a_folder_of_one(self, folder: Path) -> bool:
        return any(file.parent == folder for file in self._scopes)

    def conflict(self, names: Iterable[str]) -> str | None:
        """Whether the current file means its own copy of an installed package that another has imported."""
        assert self._current
        for name in {name.partition(".")[0] for name in names} - sys.stdlib_module_names:
            other = self._first_importers.get(name, self._current)
            loaded = other is not self._current and getattr(sys.modules.get(name), "__file__", None)
            spec = PathFinder.find_spec(name) if loaded else None
            if loaded and spec and spec.origin and self._is_scoped(spec) and not Path(spec.origin).samefile(loaded):
                return (
                    f"its `{name}` is {short_path(spec.origin)}, but {short_path(other.file)} has already "
                    f"imported {short_path(loaded)}; check their kernels in separate runs"
                )
        return None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        scope, top = self._current, name.partition(".")[0]
        if scope is None or target or top in _ONE_IN_A_PROCESS or (name != top and top not in scope.packages):
            return None
        finders = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if name == top:
            spec = spec or PathFinder.find_spec(name, self._borrowed_path())
            if spec is None:
                return None
            if name not in self._packages and not self._is_scoped(spec):
                self._first_importers.setdefault(name, scope)
                return spec
            place = tuple(map(os.path.realpath, _places_of(spec)))
            package = scope.packages[name] = self._packages.setdefault(name, {}).setdefault(place, _Package())
            if name in package.hidden:
                spec.loader = package  # type: ignore[assignment]
                return spec
        if spec:
            scope.packages[top].follow(spec)
        return spec

    def _is_scoped(self, spec: ModuleSpec) -> bool:
        """Whether it lies where only some files look, or in a folder above this one, such as the project's root."""
        assert self._current
        file, common = self._current.file, [os.path.abspath(each) for each in self._common_path]  # noqa: PTH100
        folders = [os.path.dirname(os.path.abspath(place)) for place in _places_of(spec)]  # noqa: PTH100, PTH120
        own = {os.path.abspath(each) for each in (*sys.path, *self._borrowed_path())} - {*common}  # noqa: PTH100
        own |= {each for each in common if file.is_relative_to(each) and not is_in_site_packages(f"{each}/")}
        return bool(folders) and own.issuperset(folders)

    def _borrowed_path(self) -> list[str]:
        """A module adds to `sys.path` only when it first runs, so what one has added is there for all."""
        entries = [str(file.parent) for file in self.companions]
        for file, scope in self._scopes.items():
            is_companion = file in self.companions
            entries += [each for each in scope.path if is_companion or _is_a_librarys(each, file)]
        entries += [each for package in self._every_package() for each in (*package.prepends, *package.appends)]
        return [each for each in dict.fromkeys(entries) if each not in sys.path]

    def _every_package(self) -> list[_Package]:
        return [package for by_place in list(self._packages.values()) for package in by_place.values()]


def _places_of(spec: ModuleSpec) -> list[str]:
    """A package's folders, or a module's file."""
    return list(spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else []))


def _is_a_librarys(entry: str, file: Path) -> bool:
    return is_in_site_packages(str(entry)) and entry != str(file.parent)


SCOPES = ImportScopes()
