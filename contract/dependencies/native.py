"""What native code may read by itself. No hook sees that, but the functions that it imports give it away."""

import functools
import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from contract.dependencies.states import ENVIRONMENT, Dependency, Kind, is_installed

_READS = re.compile(
    r"(__)?(f|fre|dl|dlm|p|shm_)?open(at|dir)?(64)?(_2)?$|(__)?[fl]?x?stat(at|x)?(64)?$|f?access(at)?$|(glob|scandir)(64)?$"
    r"|system$|v?fork$|exec[lv]p?e?$|posix_spawnp?$|connect$"
    r"|cuModuleLoad$|cu(da)?(LibraryLoadFromFile|LinkAddFile\w*)$|nvrtcCompileProgram$"
)
_READS_IN_CPP = re.compile(
    r"(?<=\d)(basic_(?:if|f)stream|basic_filebuf|filesystem|from_file|InputArchive)|(?<=5torch3jit4)(load)"
)
_RUNTIME = re.compile(
    r"ld-linux|lib(c|m|mvec|dl|rt|util|pthread|gcc_s|stdc\+\+|atomic|g?omp|(c10|torch)(_cpu|_cuda|_python)?|python[\d.]*"
    r"|cu(da|dart|blas(Lt)?|sparse|solver|rand|fft|dnn)|nv(idia-ml|rtc|JitLink|ToolsExt)|nccl)(\.so|$)"
)
"""They read none of the user's files, unless through a function above."""
_SYMTAB, _DYNAMIC, _DYNSYM, _NEEDED = 2, 6, 11, 1


def reads_of_object(content: bytes | mmap.mmap, name: str) -> set[Dependency]:
    """Of an object file or a shared library, which `name` stands for in a message."""
    found = set()
    for imported, is_library in _imports(content):
        if is_library:
            found |= reads_of_linking([imported], name)
        elif imported in ("getenv", "secure_getenv", "environ", "__environ"):
            found.add(ENVIRONMENT)
        elif _READS.match(imported):
            found.add(Dependency(Kind.UNSEEN, f"{name} can read files by itself, with `{imported}`"))
        elif match := _READS_IN_CPP.search(imported):
            found.add(Dependency(Kind.UNSEEN, f"{name} can read files by itself, with `{match[1] or match[2]}`"))
    return found


@functools.cache
def reads_of_library(file: str, name: str) -> set[Dependency]:
    try:
        with Path(file).open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return reads_of_object(content, name)
    except FileNotFoundError:
        return set()  # the attempt to load it is noted as a read
    except (OSError, ValueError, IndexError, struct.error):
        return {Dependency(Kind.UNSEEN, f"what {name} imports cannot be told")}


def reads_of_linking(libraries: Iterable[str], name: str) -> set[Dependency]:
    """A library is a file's name or a flag of the linker."""
    others = (each for each in libraries if not _RUNTIME.match(re.sub("^-l(:lib)?", "lib", each)))
    return {Dependency(Kind.UNSEEN, f"{name} uses {each}, whose reads cannot be seen") for each in others}


def reads_of_loading(library: str) -> set[Dependency]:
    """By a path, or by a name that the loader looks up."""
    name = Path(library).name
    if name.startswith("libc.so"):
        return {Dependency(Kind.UNSEEN, "its Python calls the C library")}
    if "/" not in library or (is_installed(library) and _RUNTIME.match(name)):
        return reads_of_linking([name], "its Python")
    return reads_of_library(str(Path(library).absolute()), name)


def _imports(elf: bytes | mmap.mmap) -> Iterator[tuple[str, bool]]:
    """The symbols that a 64-bit ELF file leaves undefined, and the libraries that it needs."""
    table, count = struct.unpack_from("<Q12xH", elf, 0x28)
    if elf[:5] != b"\x7fELF\x02" or not table:
        raise ValueError("it has no sections")
    count = count or struct.unpack_from("<Q", elf, table + 0x20)[0]  # where there are too many for the header
    sections = list(struct.iter_unpack("<4xI16xQQI20x", elf[table : table + 64 * count]))
    for kind, start, size, strings in sections:
        if kind == _DYNAMIC:
            names = [at for tag, at in struct.iter_unpack("<qQ", elf[start : start + size]) if tag == _NEEDED]
        elif kind in (_SYMTAB, _DYNSYM):
            names = [at for at, home in struct.iter_unpack("<I2xH16x", elf[start : start + size]) if not home]
        else:
            continue
        for first in (sections[strings][1] + at for at in names):
            yield elf[first : elf.find(b"\0", first)].decode(errors="replace"), kind == _DYNAMIC
