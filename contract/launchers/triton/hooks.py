"""Sends Triton's compiles, launches and autotuning through the session of the call that is running."""

import contextlib
import functools
import hashlib
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import triton
import triton.compiler.compiler
import triton.testing
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import Autotuner, JITFunction, driver

from contract.compile.modules import Binary
from contract.devices.cpu import CpuDevice
from contract.devices.failures import CannotRun, LaunchFailed, NeedsRealRun
from contract.devices.runtime import torch_device
from contract.devices.runtime.torch_queries import is_emulating
from contract.devices.sampling import InDoubt, TooMuchWork
from contract.devices.session import Session
from contract.launchers.launcher import StartAgain
from contract.launchers.triton import autotune
from contract.launchers.triton.arguments import parameter_bytes, scratch_for
from contract.launchers.triton.binaries import binary_of, launch_of
from contract.launchers.triton.detection import why_not_emulated
from contract.launchers.triton.driver import StandInDriver
from contract.launchers.triton.errors import explained
from contract.launchers.triton.variants import Tracer
from contract.launchers.tuning import Tuning

_BEFORE_THE_ARGUMENTS = 9
"""A launcher takes the grid, the stream, the function, two records and two hooks."""
_OF_THE_LIBRARIES = ("triton.", "torch.")


@dataclass
class TritonCall:
    session: Session
    tuning: Tuning
    tracer: Tracer
    last_error: tuple[str, str] | None = None
    """The type and the words of the last error of Triton's compiler or loader. The launcher may have handled it."""


_call: TritonCall | None = None
"""Not one for each thread, since autograd runs a backward pass in a thread of its own."""
_functions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_translated: set[Binary] = set()
_arch: str | None = None


@contextlib.contextmanager
def watching(call: TritonCall, *, is_emulated: bool) -> Iterator[None]:
    global _call
    _install()
    if is_emulated:
        _stand_in_for(call.session.device.arch)
    outer, _call = _call, call
    try:
        with call.session.raising_its_failure(), torch_device.showing_device_addresses(call.session.device):
            yield
    finally:
        _call = outer


def has_kernels() -> bool:
    """Whether anything in this process has defined a Triton kernel, apart from Triton and PyTorch themselves."""
    return any(not each.__module__.startswith(_OF_THE_LIBRARIES) for each in _functions.values())


def _stand_in_for(arch: str) -> None:
    """Triton keeps what it has compiled by the device's number, which is the same for every architecture here."""
    global _arch
    if arch != _arch:
        _arch = arch
        driver.set_active(StandInDriver(arch))
        triton.compiler.compiler.max_shared_mem.cache_clear()
        for function in _functions.values():
            function.device_caches.clear()


@functools.cache
def _install() -> None:
    """Once and for good, since packages keep references to these. Outside a call, each is Triton's own."""
    for module in (triton.compiler, triton):
        _wrap(module, "compile", _compile)
    for name in ("do_bench", "do_bench_cudagraph"):
        _wrap(triton.testing, name, _time)
    _wrap(ASTSource, "hash", _hash_with_its_place)
    _wrap(CompiledKernel, "_init_handles", _load)
    _wrap(JITFunction, "__init__", _define)
    _wrap(JITFunction, "run", _run)
    _wrap(Autotuner, "run", _tune)
    Autotuner.__init_subclass__ = classmethod(_wrap_own_run)
    own_launcher = CompiledKernel.run.fget
    CompiledKernel.run = property(lambda kernel: functools.partial(_launch, kernel, own_launcher(kernel)))


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    own = getattr(owner, name)

    @functools.wraps(own)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(_call, own, *args, **kwargs) if _call else own(*args, **kwargs)

    setattr(owner, name, wrapper)


def _wrap_own_run(kind: Any) -> None:
    """A package's autotuner may do its own timing."""
    if "run" in vars(kind):
        _wrap(kind, "run", _tune)


def _define(call: TritonCall, own: Callable[..., None], function: Any, /, *args: Any, **kwargs: Any) -> None:
    own(function, *args, **kwargs)
    _functions[id(function)] = function


def _hash_with_its_place(call: TritonCall, own: Callable[..., str], source: Any, /) -> str:
    """Triton's cache would give the same text in another file, or under another decorator, the first one's lines."""
    code, lines = source.fn.fn.__code__, len(getattr(source.fn, "raw_src", ()))
    return hashlib.sha256(f"{own(source)} {code.co_filename} {lines}".encode()).hexdigest()


def _compile(call: TritonCall, own: Callable[..., Any], /, src: Any, *args: Any, **kwargs: Any) -> Any:
    with _noting_errors(call, getattr(src, "name", src)), call.session.running(None):
        return own(src, *args, **kwargs)


def _load(call: TritonCall, own: Callable[..., None], kernel: Any, /) -> None:
    if kernel.module is None:  # on a GPU it builds a C module
        with _noting_errors(call, kernel.name), call.session.running(None):
            own(kernel)


def _time(call: TritonCall, own: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not call.session.device.is_gpu:
        with _passing_through(call.session):
            raise CannotRun("the launcher times its kernels with triton.testing.do_bench, which needs a GPU")
    return own(*args, **kwargs)


def _run(call: TritonCall, own: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = call.session
    if not session.device.is_gpu:
        if problem := why_not_emulated():
            with _passing_through(session):
                raise CannotRun(problem)
        if not is_emulating():
            raise StartAgain  # it was taken for a launcher of PyTorch's operators alone
        _stand_in_for(session.device.arch)
    if session.trace and not kwargs["warmup"]:
        return call.tracer.run(session, own, function, args, kwargs)
    return own(function, *args, **kwargs)


def _tune(call: TritonCall, own: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(tuner.configs) < 2:
        return own(tuner, *args, **kwargs)
    return autotune.run_chosen(tuner, own, call.tuning, call.session.device.arch, args, kwargs)


def _launch(kernel: Any, own: Callable[..., None], /, *args: Any) -> None:
    if isinstance(own, functools.partial) and _call:  # it did not fit the device, and Triton raises that again
        with _noting_errors(_call, kernel.name):
            return own(*args)
    if _call is None or (_call.session.device.is_gpu and not _call.session.waits):
        return own(*args)
    session, facts = _call.session, kernel.metadata
    launch = launch_of(kernel.name, args[:3], facts.num_warps, facts.num_ctas, facts.shared)
    blocks, device = math.prod(launch.grid), session.device
    if blocks <= 0:  # CUDA would refuse it, and Triton does not ask
        return None
    with _passing_through(session):
        module, entry = binary_of(kernel)
        if device.is_gpu:
            return session.watch(entry, launch, functools.partial(own, *args))
        scratch = scratch_for(facts, blocks)
        arguments = parameter_bytes(kernel, entry, args[_BEFORE_THE_ARGUMENTS:], scratch, device)
        if session.trace:
            _call.tracer.add(session.trace, launch, module.compiled.ptx, arguments)
        session.check(entry, launch)
        if facts.launch_cooperative_grid:
            session.check_cooperative(entry, launch)
        if isinstance(device, CpuDevice):
            session.prepare(module, entry, kernel.name, is_slow=module not in _translated)
            _translated.add(module)
            arguments = [device.with_device_addresses(each) if len(each) == 8 else each for each in arguments]
        session.launch(module, entry, launch, arguments)


@contextlib.contextmanager
def _noting_errors(call: TritonCall, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        arch = call.session.target or call.session.device.arch
        call.last_error = type(error).__name__, explained(error, name, arch, _functions.values())
        raise


@contextlib.contextmanager
def _passing_through(session: Session) -> Iterator[None]:
    try:
        yield
    except (LaunchFailed, CannotRun, NeedsRealRun, TooMuchWork, InDoubt) as error:
        session.fail(error)
        raise
