"""Where the files that a contract names are."""

import functools
import importlib.util
import os
from pathlib import Path

from contract.errors import Location, closest, short_path

PACKAGE = Path(__file__).resolve().parent.parent
STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"
BUNDLED_PREFIX = "kernelgate/"
REPRODUCERS = Path(".kernelgate")
"""Where they are saved by default."""


@functools.cache
def bundled_suite() -> Path:
    """The folder of the bundled contract.yaml: inside the package when installed, beside it in a clone."""
    packaged = PACKAGE / "suite"
    return packaged if packaged.is_dir() else PACKAGE.parent


def find_contract(given: Path | None) -> tuple[Path, bool]:
    """The contract to read, and whether it is the bundled one."""
    bundled = bundled_suite() / "contract.yaml"
    local = Path("contract.yaml")
    file = given or (local if local.exists() or local.is_symlink() else bundled)
    return file, file.resolve() == bundled


def is_in_site_packages(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


@functools.cache
def is_library_file(path: str) -> bool:
    """Whether it is Python's, Kernelgate's or an installed package's."""
    return is_in_site_packages(path) or path.startswith((STANDARD_LIBRARY, f"{PACKAGE}/"))


@functools.cache
def is_in_the_suite(path: str) -> bool:
    return path.startswith(tuple(f"{bundled_suite()}/{name}/" for name in ("kernels", "references", "controls")))


def is_users_file(path: str) -> bool:
    return not (is_library_file(path) or is_in_the_suite(path))


def relative_to_contract(text: str, where: Location) -> Path:
    if "\0" in text:
        raise where.error("a path holds a NUL character")
    return Path(os.path.normpath(where.file.parent / os.path.expanduser(text)))  # noqa: PTH111


def existing_file(text: str, where: Location) -> Path:
    path = relative_to_contract(text, where)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return path
    siblings = [entry.name for entry in path.parent.iterdir()] if os.path.isdir(path.parent) else []  # noqa: PTH112
    match = closest(path.name, [name for name in siblings if name != path.name])
    hint = f"did you mean '{match}'?" if match else "paths are relative to the contract"
    raise where.error(f"there is no file {short_path(path)}; {hint}")


def file_or_installed(text: str, where: Location) -> Path:
    """A path such as `package/ops/norm.py` may also name a file of an installed package, which is not imported."""
    package, _, inside = text.partition("/")
    if text.endswith(".py") and package.isidentifier() and not os.path.lexists(relative_to_contract(text, where)):
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            if os.path.isfile(file := os.path.normpath(Path(folder, inside))):  # noqa: PTH113
                return Path(file)
    return existing_file(text, where)
