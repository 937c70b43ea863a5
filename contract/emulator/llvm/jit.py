"""Compiles IR to object code, and loads it into the process."""

import hashlib
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from .ir import Routine, Unit

Cache = Callable[[str, Callable[[], bytes]], bytes]
"""Gives what it has under a key, or else makes and keeps it."""


@dataclass(frozen=True)
class ObjectCode:
    """One function, and those that it calls."""

    key: str
    name: str = field(compare=False)
    data: bytes = field(compare=False, repr=False)
    imports: tuple["ObjectCode", ...] = field(default=(), compare=False, repr=False)


_lock = threading.RLock()  # LLVM's target machines and these tables are shared
_compiled: dict[str, ObjectCode] = {}
_loaded: dict[str, tuple[int, llvm.ResourceTracker]] = {}


def compile_routine(routine: Routine, store: Cache | None) -> ObjectCode:
    def build() -> ObjectCode:
        routine.define(unit := Unit())
        return _object_code(key, unit, routine.name, store, thorough=True)

    return _cached(key := cache_key(routine.name), build, store)


def compile_step(unit: Unit, name: str, store: Cache | None) -> ObjectCode:
    """A step is short and needs few passes."""
    key = cache_key(str(unit))
    return _cached(key, lambda: _object_code(key, unit, name, store, thorough=False), store)


def _object_code(key: str, unit: Unit, name: str, store: Cache | None, thorough: bool) -> ObjectCode:
    imports = tuple(compile_routine(routine, store) for symbol, routine in unit.imports.items() if symbol != name)
    return ObjectCode(key, name, _compile(str(unit), thorough), imports)


def _cached(key: str, build: Callable[[], ObjectCode], store: Cache | None) -> ObjectCode:
    with _lock:
        if key not in _compiled:
            _compiled[key] = pickle.loads(store(key, lambda: pickle.dumps(build()))) if store else build()
        return _compiled[key]


def load(code: ObjectCode) -> int:
    """The function's address. It stays loaded."""
    with _lock:
        if code.key not in _loaded:
            builder = llvm.JITLibraryBuilder().add_object_img(code.data).add_current_process()
            for each in code.imports:
                builder.import_symbol(each.name, load(each))
            library = builder.export_symbol(code.name).link(_linker(), code.key)
            _loaded[code.key] = library[code.name], library
        return _loaded[code.key][0]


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
    if level == 1 and "+avx" in features:
        features += ",-vzeroupper"  # steps jump to one another, and the scheduler that they return to has its own
    return target.create_target_machine(cpu, features, opt=level, reloc="pic", codemodel="small", jit=True)


@cache
def _linker() -> llvm.LLJIT:
    # The older linker maps code and constants apart, and aborts if a large mapping has come between them.
    return llvm.create_lljit_compiler(_target_machine(2), use_jit_link=True)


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
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


@cache
def _toolchain() -> bytes:
    """All that object code depends on besides its own text."""
    digest = hashlib.sha256(repr((llvmlite.__version__, llvm.get_process_triple(), host())).encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


def cache_key(text: str) -> str:
    return hashlib.sha256(_toolchain() + text.encode()).hexdigest()
