"""The checks. Each file here declares some, and spec/check_names.py lists them all in their order."""

import importlib
import pkgutil

from contract.gates.jobs import Check
from contract.spec.check_names import CHECK_NAMES

GATES = {1: "reference", 2: "identity", 3: "untouched", 4: "scale"}

_modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
_declared = {each.name: each for module in _modules for each in vars(module).values() if isinstance(each, Check)}
CHECKS: dict[str, Check] = {name: _declared[name] for name in CHECK_NAMES}
