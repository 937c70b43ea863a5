"""Keeps what one kernel's Python has done to a worker from deciding another kernel's verdict.

Most files import only installed packages and change nothing, and their kernels share a worker. One that imports the
user's own modules, or changes the process, gets a worker that serves only the kernels with the same files.
"""

import os
import posix
import sys
from pathlib import Path
from typing import Any

from contract.spec.files import forms_of, functions_of
from contract.spec.imports import IMPORTS, file_of
from contract.spec.model import Kernel
from contract.spec.paths import is_in_the_suite, is_library_file, is_users_file


def users_python(kernel: Kernel) -> tuple[Path, ...]:
    """The bundled files are known to leave each other alone."""
    files = {function.file for form in forms_of(kernel) for function in functions_of(form)}
    return tuple(sorted(file for file in files if not is_in_the_suite(str(file))))


class Isolation:
    """Of this process."""

    def __init__(self) -> None:
        self._served: set[tuple[Path, ...]] = set()
        self._is_changed = False
        self._path, self._modules, self._settings = set(sys.path), set(sys.modules), _settings()

    def admits(self, files: tuple[Path, ...]) -> bool:
        """Asked before a job."""
        self._served.add(files)
        return not (self._is_changed and self.is_shared)

    @property
    def is_shared(self) -> bool:
        return len(self._served) > 1

    def is_sound(self) -> bool:
        """Asked after a job. If not, the job may have met what another left, and its outcome does not count."""
        self._is_changed = self._is_changed or (any(self._served) and self._has_changed())
        return not (self._is_changed and self.is_shared)

    def _has_changed(self) -> bool:
        added = (str(each) for each in {*sys.path} - self._path - {*IMPORTS.folders})
        is_path_changed = not all(is_library_file(f"{each}/") for each in added)
        is_set_anew = _settings() != self._settings or _has_changed_pytorch(sys.modules.get("torch"))
        return is_path_changed or is_set_anew or IMPORTS.has_had_a_conflict or self._has_users_modules()

    def _has_users_modules(self) -> bool:
        if len(sys.modules) == len(self._modules):
            return False
        new = sys.modules.keys() - self._modules
        self._modules = set(sys.modules)
        return any(_is_users(name, sys.modules.get(name)) for name in new - IMPORTS.own_names)


def _is_users(name: str, module: object) -> bool:
    if file := file_of(module):
        return os.path.isabs(file) and is_users_file(file)  # noqa: PTH117
    # A stub. Libraries make some too, under names that nobody imports.
    is_top_level = name.isidentifier() and name not in sys.stdlib_module_names
    return is_top_level and not name.startswith(("_", "cython_")) and not getattr(module, "__spec__", None)


def _settings() -> object:
    """`posix.environ` holds the values of `os.environ`, and a read of it counts as no dependency."""
    return dict(posix.environ), Path("/proc/self/cwd").readlink()


def _has_changed_pytorch(torch: Any) -> bool:
    """A default device is a mode, which intercepts every function."""
    if not hasattr(torch, "overrides"):
        return False
    has_a_mode = torch.overrides.has_torch_function((None,))
    return has_a_mode or torch.get_default_dtype() != torch.float32 or not torch.is_grad_enabled()
