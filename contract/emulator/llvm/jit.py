"""Compiles IR to object code, and loads it into the process."""

import hashlib
import itertools
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from .ir import Routine, Unit

Cache = Callable[[str, Callable[[], bytes]], bytes]
"""Gives what it has under a key, or else makes and keeps it."""

_lock = threading.RLock()  # LLVM's target machines and the table of routines are shared
_library_numbers = itertools.count()
_routines: dict[str, "LoadedCode"] = {}


class LoadedCode:
    """One loaded function. Its code is unloaded with this object."""

    def __init__(self, object_code: bytes, name: str, imports: dict[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process().export_symbol(name)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        self._resources = builder.link(_linker(), f"library{next(_library_numbers)}")
        self.address: int = self._resources[name]


def load_routine(routine: Routine, store: Cache | None) -> int:
    """The address of a routine, which is fully optimised and stays loaded."""

    def build() -> bytes:
        unit = Unit()
        routine.define(unit)
        return _compile(str(unit), thorough=True)

    with _lock:
        if routine.name not in _routines:
            _routines[routine.name] = LoadedCode(_cached(routine.name, build, store), routine.name, {})
        return _routines[routine.name].address


def load_kernel(unit: Unit, name: str, store: Cache | None) -> LoadedCode:
    """The function of that name. NVRTC has optimised the kernel already, so few passes run."""
    text = str(unit)
    with _lock:
        imports = {symbol: load_routine(routine, store) for symbol, routine in unit.imports.items()}
        return LoadedCode(_cached(text, lambda: _compile(text, thorough=False), store), name, imports)


@cache
def host() -> tuple[str, str]:
    """The processor's name and features."""
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every system
        return llvm.get_host_cpu_name(), ""


@cache
def _target_machine(level: int) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=level, reloc="pic", codemodel="small", jit=True)


@cache
def _linker() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(_target_machine(2))


def _compile(text: str, thorough: bool) -> bytes:
    machine = _target_machine(2 if thorough else 1)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = False
        builder = llvm.create_pass_builder(machine, tuning)
        if thorough:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


@cache
def _toolchain() -> bytes:
    """All that object code depends on besides its own text."""
    digest = hashlib.sha256(repr((llvmlite.__version__, llvm.get_process_triple(), host())).encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def _cached(key: str, build: Callable[[], bytes], store: Cache | None) -> bytes:
    return store(hashlib.sha256(_toolchain() + key.encode()).hexdigest(), build) if store else build()
