"""Tells a tracker of all that a process opens, imports, looks for and starts. A hook cannot be taken out again."""

import _posixsubprocess
import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, Any

from contract.dependencies.callers import Author, author_of, is_routine_import
from contract.dependencies.states import Dependency, Kind
from contract.spec.imports import outside_wrappers

if TYPE_CHECKING:
    from contract.dependencies.tracking import Tracker


class _Thread(threading.local):
    is_in_a_hook = False


_thread = _Thread()


def tell(method: Any, *arguments: Any) -> None:
    """Calls a tracker's method. Its own reads do not count, and its errors must not reach the code that it follows."""
    tracker: Tracker = method.__self__
    if tracker.log and not _thread.is_in_a_hook:
        _thread.is_in_a_hook = True
        try:
            method(*arguments)
        except Exception as error:
            tracker.note_for_the_job(Dependency(Kind.UNSEEN, f"following its reads failed with {error!r}"))
        finally:
            _thread.is_in_a_hook = False


@functools.cache
def follow_files(tracker: "Tracker") -> None:
    _audit({"open": tracker.opening, "os.listdir": tracker.listing, "os.scandir": tracker.listing})
    for name in ("stat", "lstat", "access"):  # they raise no audit event
        setattr(os, name, _looking(tracker, getattr(os, name)))


def _looking(tracker: "Tracker", own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own)
    def look(path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            tell(tracker.looking_for, path, sys._getframe().f_back)
        return own(path, *arguments, **options)

    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        functions.update([look] if own in functions else [])
    return look


@functools.cache
def follow_code(tracker: "Tracker") -> None:
    """All else that the user's code can depend on."""
    methods: dict[str, Callable[..., None]] = {
        "import": tracker.loading_module,
        "ctypes.dlopen": tracker.loading_library,
        "sqlite3.connect": tracker.opening_database,
        "os.rename": tracker.renaming,
        "kernelgate.headers": tracker.compiled_with,
        "kernelgate.host_code": tracker.linking,
        "socket.connect": tracker.connecting,
        **dict.fromkeys(("tempfile.mkdtemp", "tempfile.mkstemp"), tracker.making_temporary),
        **dict.fromkeys(("subprocess.Popen", "os.posix_spawn", "os.system", "os.fork", "os.forkpty"), tracker.starting),
    }
    _audit(methods)
    _wrap_imports(tracker)
    _wrap_variables(tracker)
    own_spawn = _posixsubprocess.fork_exec

    def spawn(*arguments: Any) -> int:
        """For multiprocessing, which raises no audit event."""
        tell(tracker.starting, arguments[0][0])
        return own_spawn(*arguments)

    _posixsubprocess.fork_exec = spawn  # type: ignore[assignment]


def _wrap_variables(tracker: "Tracker") -> None:
    own_variable, own_names = type(os.environ).__getitem__, type(os.environ).__iter__

    def variable(environment: Any, name: Any) -> Any:
        tell(tracker.reading_variable, name, sys._getframe().f_back)
        return own_variable(environment, name)

    def names(environment: Any) -> Any:
        tell(tracker.listing_variables)
        return own_names(environment)

    type(os.environ).__getitem__, type(os.environ).__iter__ = variable, names  # type: ignore[method-assign, assignment]


def _audit(methods: dict[str, Callable[..., None]]) -> None:
    def hook(event: str, arguments: tuple) -> None:
        if event in methods:
            tell(methods[event], *arguments)

    sys.addaudithook(hook)


def _wrap_imports(tracker: "Tracker") -> None:
    """A module that another kernel has imported already raises no audit event."""
    own_import, own_import_module, own_code = builtins.__import__, importlib.import_module, SourceFileLoader.get_code

    @functools.wraps(own_import)
    def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        try:
            return own_import(name, globals, locals, fromlist, level)
        finally:
            caller = outside_wrappers(sys._getframe())
            if not is_routine_import("." if level else str(name), caller.f_code.co_filename):
                package = globals.get("__package__") if level and isinstance(globals, dict) else None
                tell(tracker.imported, "." * level + name, package, fromlist or (), caller)

    @functools.wraps(own_import_module)
    def import_module(name: str, package: str | None = None) -> Any:
        try:
            return own_import_module(name, package)
        finally:
            tell(tracker.imported, name, package, (), outside_wrappers(sys._getframe()))

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        tell(tracker.opening, loader.path, None, os.O_RDONLY)
        if author_of(loader.path) is Author.USER and _has_old_bytecode(loader.path):
            with contextlib.suppress(OSError):
                Path(importlib.util.cache_from_source(loader.path)).unlink()
            if _has_old_bytecode(loader.path):
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return own_code(loader, name)

    builtins.__import__, importlib.import_module = import_, import_module  # type: ignore[assignment]
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _has_old_bytecode(source: str) -> bool:
    """Python itself misses an edit that keeps the size and the second, and would run the code from before it.

    A link may have been led to a file that is older than the bytecode.
    """
    with contextlib.suppress(OSError):
        compiled_at = Path(importlib.util.cache_from_source(source)).stat().st_mtime_ns
        return Path(source).is_symlink() or compiled_at <= Path(source).stat().st_ctime_ns
    return False
