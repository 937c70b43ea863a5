"""Works out from a run's log what each kernel has read."""

import contextlib
import functools
import re
from pathlib import Path

from contract.dependencies.caches import cached_paths
from contract.dependencies.callers import foreign_package
from contract.dependencies.log import EVERYONE, LOADING, DependencyLog
from contract.dependencies.states import Dependency, Kind, States
from contract.reuse.keys import named_files
from contract.spec.files import forms_of
from contract.spec.model import Kernel

_NATIVE_READER = re.compile(
    rb"\b(?:(?:torch|\w*Storage)\.from_file|(?:jit|export)\.load|aoti_load_package|PackageImporter"
    rb"|cuModuleLoad|cu(?:da)?LibraryLoadFromFile|nvrtcCompileProgram|RawModule(?=\([^)]*\bpath\s*=))\b"
)
"""The functions of the known packages that open a file in native code."""
_CUPY_WITH_HEADERS = re.compile(
    rb"""Raw(?:Kernel|Module).*(?:["']-I|--include-path)|["']-I.*Raw(?:Kernel|Module)""", re.S
)


class Reads:
    def __init__(self, log: DependencyLog, since: int, contract: Path) -> None:
        self._log, self._since, self._states = log, since, States()
        self._caches = cached_paths(contract)
        self._text_of = functools.cache(_text_of)

    def shared(self) -> dict[Dependency, str] | None:
        """What counts for every kernel. None if that has changed during the run."""
        return self._log.as_they_were_read(self._lasting(self._log.by_owner[EVERYONE]), self._states, self._since)

    def own(self, kernel: Kernel) -> dict[Dependency, str] | None:
        found = self._found(kernel)
        return self._log.as_they_were_read(found, self._states, self._since)

    def why_unseen(self, kernel: Kernel) -> str | None:
        found = self._found(kernel) | self._log.by_owner[EVERYONE]
        return min((each.subject for each in found if each.kind is Kind.UNSEEN), default=None)

    def _found(self, kernel: Kernel) -> set[Dependency]:
        named = set(named_files(kernel))
        owners = [*(form.label for form in forms_of(kernel)), *(each.subject for each in named)]
        owners += filter(None, (foreign_package(each.subject) for each in named))
        found = named | self._log.reached_from(owners)
        found = found.union(*(data for packages, data in self._data_readers if not packages.isdisjoint(found)))
        texts = [
            self._text_of(each.subject) for each in found if each.kind is Kind.FILE and each.subject.endswith(".py")
        ]
        # Through these it can use what another kernel has loaded, with no import of its own.
        if any(b"sys.modules" in text or (b"torch.ops" in text and not kernel.source) for text in texts):
            found |= self._log.reached_from(each for each in self._log.by_owner if "/" in each and each != LOADING)
        for text in texts:
            if reader := _NATIVE_READER.search(text):
                found.add(Dependency(Kind.UNSEEN, f"`{reader[0].decode()}` opens files in native code"))
            if b"cupy" in text and _CUPY_WITH_HEADERS.search(text):
                found.add(Dependency(Kind.UNSEEN, "CuPy compiles it with headers of its own"))
        return self._lasting(found)

    @functools.cached_property
    def _data_readers(self) -> list[tuple[set[Dependency], set[Dependency]]]:
        """For each Python file that reads data, the installed packages that it imports, and that data.

        It may have left the data in one of them, as in `load = functools.cache(np.load)`, for another file to find.
        Files that import the user's own modules share no worker.
        """
        readers = []
        for owner, read in self._log.by_owner.items():
            if owner.endswith(".py") and (data := {each for each in self._lasting(read) if not _is_module(each)}):
                readers.append(({each for each in read if each.kind is Kind.PACKAGE}, data))
        return readers

    def _lasting(self, dependencies: set[Dependency]) -> set[Dependency]:
        return {each for each in dependencies if each.kind is not Kind.WRITTEN and not self._caches.match(each.subject)}


def _is_module(dependency: Dependency) -> bool:
    return dependency.kind is Kind.PACKAGE or (dependency.kind is Kind.FILE and dependency.subject.endswith(".py"))


def _text_of(file: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(file).read_bytes()
    return b""
