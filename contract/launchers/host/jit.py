"""Stands in for PyTorch's builder, when a launcher calls `cpp_extension.load` or `load_inline` with CUDA sources."""

import contextlib
import functools
import importlib
import inspect
import logging
import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contract.compile.nvrtc import CompileFailed
from contract.devices.failures import CannotRun
from contract.devices.runtime.library import LoadedLibrary, Unit, build_library
from contract.devices.session import Session
from contract.errors import NoVerdict
from contract.launchers.launcher import StartAgain
from contract.spec.functions import Function
from contract.spec.model import Kernel
from contract.spec.sources import ARCH_FLAG, Source, with_headers
from contract.spec.targets import target_for

Request = dict[str, Any]
"""The arguments of PyTorch's `_jit_compile`."""

_INLINE_FOLDER = Path("/load_inline")
"""Where inline sources are said to lie. No such folder is made: the name only keeps the cache's key the same."""


@dataclass
class _Extension:
    sources: list[str]
    """Their fingerprints."""
    copies: list[LoadedLibrary]
    """The last holds the operators. Python may still call into the others."""


_loaded: defaultdict[Function | Path, list[_Extension]] = defaultdict(list)
"""By the function that loaded them, or by the file whose import did."""


class Loader:
    def __init__(self, kernel: Kernel, arch: str) -> None:
        self._arch, self._targets, self.has_tried = arch, kernel.targets, False
        self._functions = [steps for steps in (kernel.launch, kernel.setup) if isinstance(steps, Function)]
        self._is_importing = False

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        self._is_importing = True
        try:
            yield
        finally:
            self._is_importing = False

    def reload(self) -> None:
        """Takes back the operators that another kernel's build has registered since."""
        for each in self._extensions():
            if each.copies[-1].operators.is_withdrawn:
                each.copies.append(LoadedLibrary(each.copies[-1].built, self._libraries()))

    def replacing_builder(self, session: Session) -> contextlib.AbstractContextManager[None]:
        return _replacing_builder(lambda request, inline: self._load(session, request, inline))

    @staticmethod
    def interrupting_builder() -> contextlib.AbstractContextManager[None]:
        def interrupt(request: Request, inline: Path) -> None:
            raise StartAgain

        return _replacing_builder(interrupt)

    def _extensions(self) -> list[_Extension]:
        return [each for function in self._functions for owner in (function, function.file) for each in _loaded[owner]]

    def _libraries(self) -> list[LoadedLibrary]:
        return [each.copies[-1] for each in self._extensions()]

    def _load(self, session: Session, request: Request, inline: Path) -> Any:
        self.has_tried = True
        units, on_gpu = _units(request, inline), session.device.is_gpu
        wants_own_instructions = any(f"{self._arch[3:]}a" in flag for flag in request["extra_cuda_cflags"] or ())
        key = [unit.fingerprint for unit, _ in units]
        library = next((each.copies[-1] for each in self._extensions() if each.sources == key), None)
        if library is None:
            try:
                with session.running(None):
                    texts = (text for unit, _ in units for text in unit.files.values())
                    arch = self._arch + "a" if wants_own_instructions else target_for(self._arch, self._targets, texts)
                    built = build_library(units, arch, on_gpu=on_gpu, with_torch=True)
                library = LoadedLibrary(built, self._libraries())
            except (CompileFailed, CannotRun, NoVerdict) as error:
                if on_gpu and not isinstance(error, CompileFailed):
                    return NotImplemented  # PyTorch's builder may manage, though its launches are not seen
                session.fail(error)
                raise
            owner = self._functions[0].file if self._is_importing else self._functions[0]
            _loaded[owner].append(_Extension(key, [library]))
        return library.python_module if request["is_python_module"] else None


@contextlib.contextmanager
def _replacing_builder(build: Callable[[Request, Path], Any]) -> Iterator[None]:
    """Inline sources go to a private folder, since a kernel and its control may give theirs the same name."""
    builder = _builder()
    own_compile, own_folder = builder._jit_compile, builder._get_build_directory
    with contextlib.ExitStack() as stack:
        folders: list[str] = []

        def private_folder(name: str, verbose: bool) -> str:
            folders.append(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelgate-")))
            return folders[-1]

        def compile_extension(*args: Any, **kwargs: Any) -> Any:
            request = inspect.signature(own_compile).bind(*args, **kwargs).arguments
            inline = Path(folders[-1] if folders else _INLINE_FOLDER)
            has_cuda = request["with_cuda"] or any(str(file).endswith(".cu") for file in request["sources"])
            if has_cuda and (module := build(request, inline)) is not NotImplemented:
                return module
            if Path(request["build_directory"]) == inline:
                request["build_directory"] = usual = own_folder(request["name"], False)
                for file in inline.iterdir():
                    builder._maybe_write(str(Path(usual, file.name)), file.read_text())
                request["sources"] = [str(file).replace(str(inline), usual) for file in request["sources"]]
            return own_compile(**request)

        from unittest import mock  # it brings in asyncio, which every worker would wait for

        with mock.patch.multiple(builder, _jit_compile=compile_extension, _get_build_directory=private_folder):
            yield


@functools.cache
def _builder() -> Any:
    name = "torch.utils.cpp_extension"
    from unittest import mock

    with mock.patch.object(logging.getLogger(name), "disabled", True):  # with no GPU, its import warns
        return importlib.import_module(name)


def _units(request: Request, inline: Path) -> list[Unit]:
    units = []
    for name in request["sources"]:
        file = Path(os.path.normpath(Path(name).absolute()))
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if file.parent == inline:
            file = _INLINE_FOLDER / request["name"] / file.name
        asked = request["extra_cuda_cflags" if file.suffix == ".cu" else "extra_cflags"] or ()
        flags, folders = _flags([*asked, *(request["extra_ldflags"] or ())])
        folders += [Path(folder).absolute() for folder in request["extra_include_paths"] or ()]
        flags.append(f"-DTORCH_EXTENSION_NAME={request['name']}")
        units.append((with_headers(Source(file, {file: text}, tuple(folders), (), tuple(flags))), ""))
    return units


def _flags(asked: Sequence[str]) -> tuple[list[str], list[Path]]:
    """Without those that choose an architecture, and with the include folders apart."""
    words, flags, folders = iter(shlex.split(" ".join(asked))), [], []
    for word in words:
        if ARCH_FLAG.fullmatch(word):
            next(words, None)
        elif word.startswith("-I"):
            folders.append(Path(word[2:] or next(words, "")).absolute())
        elif not ARCH_FLAG.match(word):
            flags.append(word)
    return flags, folders
