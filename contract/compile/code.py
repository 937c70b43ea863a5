"""What a compile produced, apart from its debug information: a fingerprint of the code, and the lines behind it."""

import hashlib
import re
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from contract.compile.modules import Binary

_DEBUG = re.compile(r"^\s*\.(?:loc|file)\b.*$|//.*$", re.M)
_DEBUG_SECTIONS = re.compile(r"\.section\s+\.debug[^}]*\}")
# Names in an unnamed namespace carry a hash of the file.
_PRIVATE_NAME = re.compile(r"(_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}(_\w+?_)[0-9a-f]{8}")
_FUNCTION = re.compile(r"^[.\w \t]*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{(.*?)^\}", re.M | re.S)
_VARIABLE = re.compile(r"^(?:\.\w+\s+)*\.global\s+\.align\s+\d+\s+\.\w+\s+([\w$]+)[^;]*;", re.M)
_CODE_SECTIONS = (b".text", b".nv.constant", b".nv.global", b".nv.shared", b".nv.info")
_NO_BITS = 8


@dataclass(frozen=True)
class Code:
    ptx: str
    machine_code: str
    lines: frozenset[tuple[Path, int]]

    def is_same_as(self, other: "Code") -> bool:
        return self.ptx == other.ptx or self.machine_code == other.machine_code


def describe_code(binary: Binary) -> Code:
    ptx = binary.compiled.ptx
    code = _DEBUG.sub("", _DEBUG_SECTIONS.sub("", ptx))
    # NVRTC emits every static constant as a variable, also those of types that the entries never use.
    mentions = Counter(re.findall(r"[\w$]+", code))
    used = _VARIABLE.sub(lambda match: match[0] if mentions[match[1]] > 1 else "", code)
    bare = _PRIVATE_NAME.sub(r"\1\2", " ".join(used.split()))
    return Code(hashlib.sha256(bare.encode()).hexdigest(), _machine_code(binary.compiled.cubin), _lines(binary))


def _lines(binary: Binary) -> frozenset[tuple[Path, int]]:
    """Of the launched entries and the functions that they call."""
    ptx = binary.compiled.ptx
    files = {number: Path(name) for number, name in re.findall(r'\.file\s+(\d+)\s+"(.*?)"', ptx)}
    bodies = dict(_FUNCTION.findall(ptx))
    waiting, lines = [entry.symbol for entry in binary.entries.values()], set()
    while waiting:
        body = bodies.pop(waiting.pop(), "")
        waiting += [name for name in bodies if name in body]
        lines |= {(files[file], int(line)) for file, line in re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)", body)}
    return frozenset(each for each in lines if each[0] in binary.source.files)


def _machine_code(cubin: bytes) -> str:
    """A hash of the ELF sections that hold instructions, data and launch attributes."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", cubin, 0x3A)
    sections = [struct.unpack_from("<IIQQQQ", cubin, table + index * entry_size) for index in range(count)]
    digest = hashlib.sha256()
    for name, kind, _, _, offset, size in sections:
        if cubin.startswith(_CODE_SECTIONS, sections[names_index][4] + name):
            digest.update(size.to_bytes(8) + (b"" if kind == _NO_BITS else cubin[offset : offset + size]))
    return digest.hexdigest()
