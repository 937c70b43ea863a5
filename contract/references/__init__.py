"""The bundled suite's references, for any contract: `from contract.references.experts import up_relu2`.

They import each other by bare name, as a user's files do. Those imports are redirected here, and never through
`sys.path`, so a user's own `activations.py` neither replaces the bundled one nor is replaced by it.
"""

import builtins
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from contract.spec.paths import bundled_suite

_FOLDER = bundled_suite() / "references"
__path__ = [str(_FOLDER)]


def _import_siblings_first(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    if level == 0 and (_FOLDER / f"{name}.py").is_file():
        return importlib.import_module(f"{__name__}.{name}")
    return builtins.__import__(name, globals, locals, fromlist, level)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_siblings_first}
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, stem = name.rpartition(".")
        file = _FOLDER / f"{stem}.py"
        if package != __name__ or not file.is_file():
            return None
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, str(file)))


sys.meta_path.insert(0, _Finder())
