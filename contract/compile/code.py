"""What a compile produced, apart from its debug information: a fingerprint of the code, and the lines behind it."""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contract.compile.cache import key_of
from contract.compile.modules import Binary
from contract.compile.objects import ObjectFile
from contract.spec.sources import Source

_DEBUG = re.compile(r"^\s*\.(?:loc|file)\b.*$|//.*$", re.M)
_DEBUG_SECTIONS = re.compile(r"\.section\s+\.debug[^}]*\}")
# Names in an unnamed namespace carry a hash of the file.
_PRIVATE_NAME = re.compile(r"(_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}(_\w+?_)[0-9a-f]{8}")
_FILE_HASH = re.compile(r"(_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}")
_FUNCTION = re.compile(r"^[.\w \t]*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{(.*?)^\}", re.M | re.S)
_VARIABLE = re.compile(r"^(?:\.\w+\s+)*\.global\s+\.align\s+\d+\s+\.\w+\s+([\w$]+)[^;]*;", re.M)
_ENTRY = re.compile(r"^[.\w \t]*\.entry\s+([\w$]+)[^;{]*\{.*?^\}", re.M | re.S)
_GLOBAL = re.compile(r"^(?:\.\w+\s+)*\.global\s[^;=\[]*?([\w$]+)\s*[;=\[]", re.M)
_CODE_SECTIONS = (b".text", b".nv.constant", b".nv.global", b".nv.shared", b".nv.info")
_NO_BITS = 8

Lines = frozenset[tuple[Path, int]]


@dataclass(frozen=True)
class Code:
    ptx: str
    machine_code: str
    lines: Lines
    entries: Mapping[str, str] = field(default_factory=dict)
    """By name, a hash of all that an entry runs, where no host code was compiled with it."""

    def is_same_as(self, other: "Code") -> bool:
        return self.ptx == other.ptx or self.machine_code == other.machine_code

    def entries_unchanged_in(self, other: "Code") -> frozenset[str]:
        return frozenset(name for name, _ in self.entries.items() & other.entries.items())


def describe_code(binary: Binary) -> Code:
    symbols = [entry.symbol for entry in binary.entries.values()]
    lines = device_lines(binary.compiled.ptx, symbols, binary.source)
    code = _without_debug(binary.compiled.ptx)
    whole, alone = _hash_of(code), _entry_hashes(code)
    entries = {name: alone.get(entry.symbol, whole) for name, entry in binary.entries.items()}
    return Code(whole, _machine_code(binary.compiled.cubin), lines, entries)


def describe_objects(objects: Sequence[ObjectFile], lines: Lines) -> Code:
    """Two builds are the same only if their host code is too."""
    host = [_host_code(each.content) for each in objects]
    kernels = [each.device for each in objects if each.device]
    ptx, machine_code = [ptx_hash(each.ptx) for each in kernels], [_machine_code(each.cubin) for each in kernels]
    return Code(key_of(host, ptx), key_of(host, machine_code), lines)


def ptx_hash(ptx: str) -> str:
    return _hash_of(_without_debug(ptx))


def _without_debug(ptx: str) -> str:
    return _DEBUG.sub("", _DEBUG_SECTIONS.sub("", ptx))


def _hash_of(code: str) -> str:
    # NVRTC emits every static constant as a variable, also those of types that the entries never use.
    used = _VARIABLE.sub(lambda match: match[0] if _mentions(match[1], code) > 1 else "", code)
    return hashlib.sha256(_without_file_hashes(" ".join(used.split())).encode()).hexdigest()


def _mentions(name: str, code: str) -> int:
    """The pattern starts with the name, which makes the search fast."""
    return len(re.findall(rf"{re.escape(name)}(?<![\w$]{re.escape(name)})(?![\w$])", code))


def _entry_hashes(code: str) -> dict[str, str]:
    """By symbol, of the module less its other entries. One that may share a variable with those has none."""
    texts, rest = {match[1]: match[0] for match in _ENTRY.finditer(code)}, _ENTRY.sub("", code)
    variables = _GLOBAL.findall(rest)
    if any(_mentions(name, rest) > 1 for name in variables) or any(_mentions(symbol, rest) for symbol in texts):
        return {}  # a device function or a pointer could lead from any entry to any other's work
    users = {name: {symbol for symbol, text in texts.items() if _mentions(name, text)} for name in [*variables, *texts]}
    tied = set().union(*(symbols for symbols in users.values() if len(symbols) > 1))
    return {symbol: _hash_of(rest + text) for symbol, text in texts.items() if symbol not in tied}


def _without_file_hashes(text: str) -> str:
    return _FILE_HASH.sub(r"\1", _PRIVATE_NAME.sub(r"\1\2", text))


def device_lines(ptx: str, symbols: Iterable[str], source: Source) -> Lines:
    """Of these entries and the functions that they call."""
    files = {number: Path(name) for number, name in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx)}
    bodies = dict(_FUNCTION.findall(ptx))
    waiting, lines = list(symbols), set()
    while waiting:
        body = bodies.pop(waiting.pop(), "")
        waiting += [name for name in bodies if name in body]
        lines |= {(files[file], int(line)) for file, line in re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)", body)}
    return frozenset(each for each in lines if each[0] in source.files)


def _machine_code(cubin: bytes) -> str:
    """A hash of the sections that hold instructions, data and launch attributes."""
    digest = hashlib.sha256()
    for name, size, content in _sections(cubin):
        if name.startswith(_CODE_SECTIONS):
            digest.update(size.to_bytes(8) + content)
    return digest.hexdigest()


def _host_code(elf: bytes) -> str:
    kept = [content for name, _, content in _sections(elf) if not re.search(rb"nv_fatbin|nv_module_id", name)]
    return key_of(_without_file_hashes(b"".join(kept).decode("latin-1")))


def _sections(elf: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """The name, size and content of each section of an ELF file."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    if count == 0:  # there are too many for 16 bits, and the first header holds both numbers
        count, names_index = struct.unpack_from("<QI", elf, table + 0x20)
    headers = [struct.unpack_from("<IIQQQQ", elf, table + index * entry_size) for index in range(count)]
    for name, kind, _, _, offset, size in headers:
        start = headers[names_index][4] + name
        yield elf[start : elf.index(0, start)], size, b"" if kind == _NO_BITS else elf[offset : offset + size]
