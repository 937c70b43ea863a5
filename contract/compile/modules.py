"""From a kernel's source to a module with its entries, through the cache."""

import base64
import dataclasses
import functools
import hashlib
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contract.compile import nvrtc
from contract.compile.cache import cached
from contract.compile.entries import PROBE, Entry, find_entry, probe_of, symbols_in
from contract.compile.nvrtc import Compiled, CompileFailed
from contract.compile.stripping import compile_device_code
from contract.errors import short_path, unknown
from contract.spec.sources import Source

_GLOBAL_FUNCTION = re.compile(
    r"__global__\b(?:__launch_bounds__\s*\([^{;]*?\)\s*(?=\w)|[^({;])*?(\w+)\s*\((?!\()", re.S
)


class UnknownEntry(Exception):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True, eq=False)
class Binary:
    key: str
    source: Source
    compiled: Compiled
    entries: Mapping[str, Entry]


_modules: dict[str, Binary] = {}


def build_module(source: Source, names: Sequence[str], arch: str, *, typed: bool = True) -> Binary:
    """`typed=False` is for `extern "C"` entries whose C++ types are not needed: one compile then serves a file."""
    asked = [name for name in sorted(names) if typed and not source.is_ptx and not name.startswith("_Z")]
    key = hashlib.sha256(repr((_tool_identity(), source.fingerprint, asked, arch)).encode()).hexdigest()
    if key in _modules and set(names) <= _modules[key].entries.keys():
        return _modules[key]
    try:
        stored = cached(key, lambda: _stored_form(_compile(source, asked, arch)))
    except CompileFailed as error:
        _check_spelling(source, asked, str(error))
        raise CompileFailed(_errors_only(str(error))) from None
    compiled = Compiled(**{**stored, "cubin": base64.b64decode(stored["cubin"])})
    entries = {}
    for name in names:
        entry = find_entry(compiled, name)
        if entry is None:
            raise UnknownEntry(
                name, f"in {short_path(source.main)}: {unknown('entry', name, symbols_in(compiled.ptx))}"
            )
        entries[name] = entry
    while len(_modules) >= 64:
        del _modules[next(iter(_modules))]
    _modules[key] = Binary(key, source, compiled, entries)
    return _modules[key]


def kernel_names(source: Source) -> list[str]:
    """The names of the `__global__` functions, as far as the text shows them."""
    found = (name for text in source.files.values() for name in _GLOBAL_FUNCTION.findall(text))
    return [name for name in dict.fromkeys(found) if not name.startswith("__")]


@functools.cache
def _tool_identity() -> str:
    here = Path(__file__).parent
    own_code = [(here / name).read_text() for name in ("modules.py", "nvrtc.py", "entries.py", "stripping.py")]
    return hashlib.sha256(repr((nvrtc.identity(), own_code)).encode()).hexdigest()


def _stored_form(compiled: Compiled) -> dict[str, Any]:
    return {**dataclasses.asdict(compiled), "cubin": base64.b64encode(compiled.cubin).decode()}


def _compile(source: Source, names: list[str], arch: str) -> Compiled:
    if source.is_ptx:
        flags = [flag for flag in source.flags if not flag.startswith("-D")]
        return nvrtc.assemble_ptx(source.files[source.main], flags, arch, short_path(source.main))
    return compile_device_code(source, functools.partial(_compile_copy, names=names, arch=arch))


def _compile_copy(source: Source, headers: Mapping[str, str], *, names: list[str], arch: str) -> Compiled:
    """Compiles a private copy of the files, so the compiler can read no text that the cache key has not seen."""
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as root:

        def copy_of(path: Path) -> Path:
            return Path(root, *path.parts[1:])

        texts = {file: f'#line 1 "{_escaped(file)}"\n{text}\n' for file, text in source.files.items()}
        for file, text in texts.items():
            copy_of(file).parent.mkdir(parents=True, exist_ok=True)
            copy_of(file).write_text(text, encoding="utf-8")
        folders = [*source.include_folders, source.main.parent]
        for folder in folders:
            copy_of(folder).mkdir(parents=True, exist_ok=True)
        flags = [*source.flags, *(f"-I{copy_of(folder)}" for folder in folders)]
        flags += [f"--pre-include={copy_of(file)}" for file in source.pre_includes]
        try:
            compiled = nvrtc.compile_text(
                texts[source.main] + (PROBE if names else ""),
                flags,
                arch,
                file_name=str(copy_of(source.main)),
                names=[*names, *map(probe_of, names)],
                headers=headers,
            )
        except CompileFailed as error:
            raise CompileFailed(str(error).replace(root, "")) from None
        return dataclasses.replace(compiled, ptx=compiled.ptx.replace(root, ""))


def _escaped(path: Path) -> str:
    return str(path).replace("\\", "\\\\").replace('"', '\\"')


def _check_spelling(source: Source, names: list[str], log: str) -> None:
    """An entry that the source does not have is a mistake in the contract, not a kernel that fails to compile."""
    errors = [line for line in log.splitlines() if re.search(r"\berror(:| #)", line)]
    if not all("__nv_name_map" in line for line in errors):
        return
    for name in names:
        bare = name.partition("<")[0].rpartition(":")[2].strip()
        if any(f'"{bare}"' in line and re.search("undefined|no member", line) for line in errors):
            others = [other for other in kernel_names(source) if other != bare]
            if len(others) == len(kernel_names(source)):
                raise UnknownEntry(name, f"in {short_path(source.main)}: {unknown('entry', bare, others)}")
            raise UnknownEntry(name, f"the entry '{name}' is not visible; write its namespace, or check the `defines`")


def _errors_only(log: str) -> str:
    paragraphs = [part for part in log.split("\n\n") if not re.match(r".*: (warning|remark)\b|Remark:", part)]
    own = [part for part in paragraphs if "kernelgate_" not in part]
    return "\n".join((own or paragraphs)[:6]).strip()
