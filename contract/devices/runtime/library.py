"""Builds a user's sources against the right runtime, and loads the result into this process."""

import ctypes
import functools
import importlib.machinery
import importlib.util
import re
import sys
import tempfile
import weakref
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType

from cuda import pathfinder

from contract.compile import nvcc, pytorch
from contract.compile.linking import SharedLibrary, link
from contract.compile.modules import Binary
from contract.compile.nvrtc import CompileFailed
from contract.compile.objects import LacksHeader, ObjectFile, compile_objects, link_flags
from contract.devices.failures import CannotRun
from contract.devices.runtime.operators import Operators
from contract.devices.runtime.requests import Registrations, Runtime
from contract.errors import NoVerdict
from contract.spec.sources import Source, read_source

Unit = tuple[Source, str]
"""A file, and the text to compile in its place, if any."""

_NVIDIA_LIBRARIES = ("cublas", "cublasLt", "cusparse", "cusolver", "curand", "cufft")
_NVIDIA_LINK_FLAG = re.compile(r"-l(cu|c10_cuda|torch_cuda)")
_DRIVER_FUNCTION = re.compile(rb"\0cu[A-Z][a-z]\w+\0")

_modules: weakref.WeakValueDictionary[str, Binary] = weakref.WeakValueDictionary()


def build_library(units: Sequence[Unit], arch: str, *, on_gpu: bool, with_torch: bool) -> SharedLibrary:
    try:
        objects = compile_objects(units, arch, with_torch=with_torch)
    except LacksHeader as error:
        raise CannotRun(str(error)) from None
    flags = ("-DKERNELGATE_ON_GPU",) * on_gpu
    own = [_own(name, flags) for name in (["watched.cpp"] if on_gpu else ["watched.cpp", "emulated.cpp"])]
    if any(re.search(rb"_pt(sz|ds)\0", each.content) for each in objects):
        own += [_own(source.main.name, (*flags, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")) for source, _ in own]
    objects += compile_objects(own, arch, with_torch=False)
    libraries = _nvidia_libraries(objects) if on_gpu else []
    if with_torch:
        names = ["torch_extension.cpp"] if on_gpu else ["torch_extension.cpp", "torch_cuda.cpp"]
        objects += compile_objects([_own(name) for name in names], arch, with_torch=True)
        libraries += pytorch.libraries(on_gpu=on_gpu)
    asked = [flag for source, _ in units for flag in link_flags(source) if not _NVIDIA_LINK_FLAG.match(flag)]
    sys.audit("kernelgate.host_code", [each.content for each in objects[: len(units)]], asked)  # for `--changed`
    if on_gpu and any(_DRIVER_FUNCTION.search(each.content) for each in objects):
        asked.append("-l:libcuda.so.1")
    return link(objects, libraries, list(dict.fromkeys(asked)))


class LoadedLibrary:
    """A copy of its own, so that no two kernels share a static variable. It is loaded within `Runtime.serving`."""

    def __init__(self, built: SharedLibrary, companions: Collection["LoadedLibrary"] = ()) -> None:
        self.built = built
        modules = {each.fatbin: _module_of(each) for each in built.objects if each.device}
        self._registrations = Registrations(modules, operators=Operators([each.operators for each in companions]))
        self.operators: Operators = self._registrations.operators
        names = [match[1] for each in built.objects if (match := re.search(rb"\0PyInit_(\w+)\0", each.content))]
        runtime().loading = self._registrations
        try:
            with tempfile.NamedTemporaryFile(prefix="kernelgate-", suffix=".so") as file:
                file.write(built.content)
                file.flush()
                self.functions = ctypes.CDLL(file.name)
                self._python = _import(names[0].decode(), file.name) if names else None
        except (OSError, ImportError) as error:
            raise CompileFailed(f"it cannot be loaded: {str(error).replace(f'{file.name}: ', '')}") from None
        finally:
            runtime().loading = None

    @property
    def python_module(self) -> ModuleType:
        return self._python or ModuleType("an extension with no PYBIND11_MODULE")


@functools.cache
def runtime() -> Runtime:
    return Runtime(load_own("connection.cpp", mode=ctypes.RTLD_GLOBAL))


def load_own(*names: str, with_torch: bool = False, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """A library made of the runtime's own files."""
    objects = compile_objects([_own(name) for name in names if "torch" not in name], "the host", with_torch=False)
    objects += compile_objects([_own(name) for name in names if "torch" in name], "the host", with_torch=True)
    with tempfile.NamedTemporaryFile(prefix="kernelgate-", suffix=".so") as file:
        file.write(link(objects, pytorch.libraries(on_gpu=False) if with_torch else ()).content)
        file.flush()
        try:
            return ctypes.CDLL(file.name, mode)
        except OSError as error:
            raise NoVerdict(f"cannot load host code: {error}; does TMPDIR name a folder that allows it?") from None


def _own(name: str, flags: Sequence[str] = ()) -> Unit:
    return read_source(Path(__file__).with_name(name), flags=flags), ""


def _module_of(built: ObjectFile) -> Binary:
    """One for each file, so that the emulator translates a kernel once for all the libraries that hold it."""
    assert built.device is not None
    return _modules.setdefault(built.key, Binary(built.key, built.source, built.device, {}))


def _import(name: str, file: str) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader(name, file)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=file))
    loader.exec_module(module)
    return module


def _nvidia_libraries(objects: Sequence[ObjectFile]) -> list[Path]:
    """The runtime of nvcc's own release, and each library that the code names and that is installed."""
    major = nvcc.version()[0]
    found = [file for folder in nvcc.library_folders() for file in folder.glob(f"libcudart.so.{major}")][:1]
    named = [name for name in _NVIDIA_LIBRARIES if any(f"\0{name}".encode() in each.content for each in objects)]
    for name in named if found else ["cudart", *named]:
        try:
            found.append(Path(str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)))
        except pathfinder.DynamicLibNotFoundError:
            if name == "cudart":
                raise NoVerdict(f"libcudart.so.{major} is not installed: {nvcc.HOW_TO_GET_NVCC}") from None
    return found
