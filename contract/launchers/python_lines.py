"""Which Python a launcher runs: its host lines, and the lines behind the Triton kernels that it launches.

Only a run can tell, since a launcher may extend the import path, load a file by name or go through a dispatcher.
"""

import contextlib
import functools
import importlib.util
import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from contract.compile.code import ptx_hash
from contract.compile.nvrtc import CompileFailed
from contract.devices.failures import CannotRun, LaunchFailed
from contract.errors import Refused
from contract.spec.imports import IMPORTS, file_of
from contract.spec.paths import PACKAGE, is_in_site_packages

_FRAMEWORKS = ("torch", "triton", "numpy", "cupy", "ml_dtypes", "llvmlite")
_LOCATION = re.compile(r'loc\("([^"]+)":(\d+):\d+')
_DEBUG_LABEL = re.compile(r"^\$L__(tmp|func_begin|func_end)\d+:", re.M)

LinesByFile = dict[Path, set[int]]


@dataclass
class PythonLines:
    host: LinesByFile = field(default_factory=lambda: defaultdict(set))
    """Imports do not count."""
    device: LinesByFile = field(default_factory=lambda: defaultdict(set))
    launching: set[Path] = field(default_factory=set)
    """The files on the way from the launcher to a launch."""
    imported: set[Path] = field(default_factory=set)
    ptx: list[str] = field(default_factory=list)
    """A hash of each launch's."""
    trouble: str = ""
    """Why the first call that failed did."""

    @property
    def files(self) -> list[Path]:
        return list(self.device | self.host)

    def add(self, other: "PythonLines") -> None:
        for own, more in ((self.host, other.host), (self.device, other.device)):
            for file, lines in more.items():
                own[file] |= lines
        self.launching |= other.launching
        self.imported |= other.imported
        self.ptx += other.ptx
        self.trouble = self.trouble or other.trouble

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        earlier = sys.gettrace()
        sys.settrace(_Tracer(self).on_call)
        try:
            yield
        except (LaunchFailed, Refused, CannotRun, CompileFailed) as failure:
            self.trouble = self.trouble or str(failure)
        finally:
            sys.settrace(earlier)
            self.imported.update(_imported_files())


def package_of(file: Path) -> Path:
    """Its outermost package, or the file itself."""
    packages = [folder for folder in list(file.parents)[:8] if (folder / "__init__.py").is_file()]
    return packages[-1] if packages and packages[0] in file.parents[:2] else file


def _imported_files() -> list[Path]:
    return [file for name in map(file_of, IMPORTS.all_modules()) if name and (file := _users_file(name))]


class _Tracer:
    def __init__(self, lines: PythonLines) -> None:
        self.lines, self._imports = lines, 0

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_name == "<module>":
            self._imports, frame.f_trace_lines = self._imports + 1, False
            return self._in_import
        if self._imports:
            return None
        if code.co_qualname == "JITFunction.run":
            return self._in_launch
        return self._in_host_code if _users_file(code.co_filename) else None

    def _in_import(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._imports -= event == "return"
        return self._in_import

    def _in_host_code(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line" and (file := _users_file(frame.f_code.co_filename)):
            self.lines.host[file].add(frame.f_lineno)
        return self._in_host_code

    def _in_launch(self, frame: FrameType, event: str, compiled: Any) -> Any:
        if event == "return":
            caller: FrameType | None = frame
            while caller:
                self.lines.launching.update(filter(None, [_users_file(caller.f_code.co_filename)]))
                caller = caller.f_back
            code = frame.f_locals["self"].fn.__code__
            self._add_device_lines([(code.co_filename, code.co_firstlineno)])
            if compiled is not None:
                ptx, places = _described(compiled.asm["ptx"], compiled.asm["source"])
                self.lines.ptx.append(ptx)
                self._add_device_lines(places)
        return self._in_launch

    def _add_device_lines(self, places: Iterable[tuple[str, int | str]]) -> None:
        for name, line in places:
            if file := _users_file(name):
                self.lines.device[file].add(int(line))


@functools.lru_cache(maxsize=64)
def _described(ptx: str, first_ir: str) -> tuple[str, set[tuple[str, str]]]:
    """Before any optimisation, every statement of a branch that is taken still has its line."""
    return ptx_hash(_DEBUG_LABEL.sub("", ptx)), set(_LOCATION.findall(first_ir))


@functools.cache
def _users_file(name: str) -> Path | None:
    """None for the files of Python, of Kernelgate and of the libraries that every launcher stands on."""
    file = Path(os.path.abspath(name))  # noqa: PTH100 (a link keeps its name)
    real = file.resolve()
    if file.suffix != ".py" or not file.is_file() or any(map(real.is_relative_to, _framework_folders())):
        return None
    standard_library = Path(sysconfig.get_path("stdlib")).resolve()
    return file if is_in_site_packages(str(real)) or not real.is_relative_to(standard_library) else None


@functools.cache
def _framework_folders() -> list[Path]:
    specs = filter(None, map(importlib.util.find_spec, _FRAMEWORKS))
    return [PACKAGE, *(Path(spec.origin).resolve().parent for spec in specs if spec.origin)]
