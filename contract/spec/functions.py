"""`file.py:name`: finding a user's Python function, loading it, and calling it with the arguments that it names."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from contract.activity import Work, doing
from contract.errors import Location, short_path, unknown
from contract.spec.imports import IMPORTS
from contract.spec.paths import BUNDLED_PREFIX, PACKAGE, bundled_suite, existing_file
from contract.spec.python_edits import source_to_import


@dataclass(frozen=True)
class Function:
    file: Path
    name: str
    where: Location = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.name}"

    def load(self) -> Callable[..., Any]:
        IMPORTS.enter(self.file)
        try:
            module = _import_file(self.file)
        except (Exception, SystemExit) as error:
            raise self.where.error(f"importing {short_path(self.file)} failed:\n{user_traceback(error)}") from error
        function = getattr(module, self.name, None)
        if not callable(function):
            names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise self.where.error(f"in {short_path(self.file)}: {unknown('function', self.name, names)}")
        return function

    def wants(self, offered: Collection[str]) -> list[str]:
        """Which of the offered names the function takes."""
        return self._taken_by(self.load(), offered)

    def _taken_by(self, function: Callable[..., Any], offered: Collection[str]) -> list[str]:
        wanted = []
        for parameter in _parameters(function):
            if parameter.kind is parameter.VAR_KEYWORD:
                return list(offered)
            if parameter.name in offered:
                wanted.append(parameter.name)
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                raise self.where.error(f"{self} takes an {unknown('argument', parameter.name, offered)}")
        return wanted

    def call(self, offered: Mapping[str, Any]) -> Any:
        function = self.load()
        arguments = {name: offered[name] for name in self._taken_by(function, offered)}
        with doing(Work.FUNCTION, self):
            return function(**arguments)


def parse_function(text: str, where: Location) -> Function:
    path, _, name = (part.strip() for part in text.rpartition(":"))
    if not path.endswith(".py") or not name.isidentifier():
        raise where.error(f"'{text}' does not name a function; write it as file.py:name")
    if path.startswith(BUNDLED_PREFIX):
        path = str(bundled_suite() / "references" / path.removeprefix(BUNDLED_PREFIX))
    file = existing_file(path, where)
    names = _names_bound_in(file, file.read_bytes())
    if name not in names and "*" not in names:
        raise where.error(f"in {short_path(file)}: {unknown('function', name, names)}")
    return Function(file, name, where)


def user_traceback(error: BaseException) -> str:
    """The error with the frames of the user's own code, and none of the checker's."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    lines = [f'  File "{short_path(f.filename)}", line {f.lineno}, in {f.name}\n    {f.line}' for f in frames[-6:]]
    return "\n".join([*lines, f"{type(error).__name__}: {error}".removesuffix(": ")])


def _is_users(filename: str) -> bool:
    path = Path(filename)
    if str(path.parent) in IMPORTS.folders:
        return True
    is_library = "site-packages" in path.parts or path.is_relative_to(PACKAGE) or path.is_relative_to(sys.base_prefix)
    return path.is_file() and not is_library


def parse_python(file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # the worker that imports it warns
            return ast.parse(file.read_bytes(), str(file))
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise Location(file, line).error(f"not valid Python: {getattr(error, 'msg', error)}") from None


def reached_statements(texts: Iterable[str | bytes], roots: set[str]) -> list[ast.AST]:
    """The top-level statements that the root names lead to. A name stands for all that bear it."""
    defining: dict[str, list[ast.AST]] = {}
    for text in texts:
        with contextlib.suppress(SyntaxError, ValueError):
            for statement in ast.parse(text).body:
                is_named = isinstance(statement, ast.FunctionDef | ast.ClassDef)
                for node in [statement] if is_named else ast.walk(statement):
                    if isinstance(node, ast.FunctionDef | ast.ClassDef):
                        defining.setdefault(node.name, []).append(statement)
                    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        defining.setdefault(node.id, []).append(statement)
    found: dict[ast.AST, None] = {}
    waiting = sorted(roots)
    while waiting:
        for each in defining.pop(waiting.pop(0), ()):
            found[each] = None
            waiting += [getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(each)]
    return list(found)


@functools.lru_cache(maxsize=256)
def _names_bound_in(file: Path, content: bytes) -> list[str]:
    """Read without running the file, so that a misspelt name is reported before any work starts."""
    names = []
    for node in ast.walk(parse_python(file)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
    return names


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


@functools.cache
def _import_file(file: Path) -> ModuleType:
    # A unique name, because references/gemv.py and kernels/gemv.py may both exist.
    name = f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    IMPORTS.own_names.add(name)
    # Compiled afresh: Python's bytecode cache misses an edit that keeps the size within the same second.
    # Never optimised: that would strip a rule's asserts.
    with doing(Work.IMPORT, short_path(file)):
        exec(compile(source_to_import(file), str(file), "exec", optimize=0), vars(module))
    return module
