"""Links objects into a shared library, in which a function that nothing defines reports its name when it is called.

A file of a large project refers to much that the checked call never reaches, and so does a file that uses cuBLAS.
"""

import ctypes
import functools
import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from contract.compile import nvcc
from contract.compile.cache import cached, key_of
from contract.compile.nvrtc import CompileFailed
from contract.compile.objects import ObjectFile

_UNDEFINED = re.compile(r"undefined reference to [`'](.+?)'")
_FROM_THE_PROCESS = re.compile(r"_?Py|kernelgate_")
_UNIQUE = re.compile(r"\bUNIQUE\s+\w+\s+\w+\s+(?!_Z)(\w+)")
_STUB = 'void stub{0}(void) __asm__("{1}");\nvoid stub{0}(void) {{ kernelgate_missing("{1}"); }}\n'


@dataclass(frozen=True, eq=False)
class SharedLibrary:
    key: str
    objects: Sequence[ObjectFile]
    content: bytes


def link(objects: Sequence[ObjectFile], libraries: Sequence[Path] = (), flags: Sequence[str] = ()) -> SharedLibrary:
    stamps = [(library, library.stat().st_mtime_ns) for library in libraries]
    key = key_of(Path(__file__).read_text(), [each.key for each in objects], stamps, flags)
    # A second build of one text can differ, since it records the times of its files. Kernels are traced by those bytes.
    stored_as = key_of(key, [hashlib.sha256(each.content).digest() for each in objects])
    make = functools.partial(_link, objects, libraries, flags)
    # Nothing tells when a library that the user's flags name has changed.
    return SharedLibrary(key, objects, make() if flags else cached(stored_as, make))


def _link(objects: Sequence[ObjectFile], libraries: Sequence[Path], flags: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as name:
        folder = Path(name)
        files = [folder / f"{index}-{each.source.main.name}.o" for index, each in enumerate(objects)]
        for file, each in zip(files, objects, strict=True):
            file.write_bytes(each.content)
        # Two builds of one source share a process, and must not share their statics or their inline variables.
        private = ["_Z*", *sorted(set(_UNIQUE.findall(nvcc.run(["readelf", "-sW", *files]).stdout)))]
        (folder / "exports").write_text(f"{{ local: {'; '.join(private)}; }};")
        options = ["-shared", "-fPIC", "-o", "linked.so", "-Wl,--version-script=exports,-Bsymbolic,--no-as-needed"]
        options += ["-Wl,-z,defs,--warn-unresolved-symbols,--no-demangle", "-ldl", "-pthread"]
        options += [f"-Wl,-rpath,{each}" for each in dict.fromkeys(library.parent for library in libraries)]

        def run(*more: str) -> set[str]:
            done = nvcc.run([nvcc.require_installed()[1], *files, *more, *libraries, *flags, *options], folder)
            if done.returncode:
                lines = [line for line in done.stdout.replace(f"{name}/", "").splitlines() if "warning" not in line]
                raise CompileFailed("it does not link:\n" + "\n".join(lines[:4]))
            return {symbol for symbol in _UNDEFINED.findall(done.stdout) if not _FROM_THE_PROCESS.match(symbol)}

        if undefined := run():
            _require_functions(undefined, folder / "linked.so")
            stubs = [_STUB.format(index, symbol) for index, symbol in enumerate(sorted(undefined))]
            (folder / "stubs.cpp").write_text('extern "C" void kernelgate_missing(const char*);\n' + "".join(stubs))
            run("stubs.cpp")
        return (folder / "linked.so").read_bytes()


def _require_functions(symbols: set[str], library: Path) -> None:
    """A stub in place of a variable would be read as its value."""
    called = set(re.findall(r"JUMP_SLOT\s+\w+\s+(\w+)", nvcc.run(["readelf", "-rW", library]).stdout))
    for symbol in sorted(symbols - called):
        if not re.search(r"\)( const| &+)*$", demangled(symbol)) and not re.match(r"(__)?cu", symbol):
            raise CompileFailed(f"no source defines `{demangled(symbol)}`; add the file that does to `source`")


@functools.cache
def demangled(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6").__cxa_demangle
    demangle.restype = ctypes.c_char_p
    text = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return text.decode() if text else symbol


def plain_name(symbol: str) -> str:
    """A function's name with its namespaces and template arguments, but no result and no parameters."""
    text = re.sub(r"\(anonymous namespace\)::|_INTERNAL_\w+::", "", demangled(symbol))
    parentheses = angles = 0
    end = len(text)
    # From the right, since a result such as enable_if<(n > 0)> can hold anything.
    for at in reversed(range(len(text))):
        parentheses += (text[at] == ")") - (text[at] == "(")
        if parentheses == 0:
            angles += (text[at] == ">") - (text[at] == "<")
            end = at if text[at] == "(" and angles == 0 else end
            if text[at] == " " and angles == 0:
                return text[at + 1 : end]
    return text[:end]
