"""Where variables live: a module's for as long as the program, a kernel's in each block, thread or launch."""

import re

import numpy as np
from numpy.typing import NDArray

from . import addresses
from .addresses import CONST, GLOBAL, LOCAL, PARAM, SHARED, SPACES
from .ptx.parser import IDENTIFIER, literal_bits, parse_number
from .ptx.syntax import TYPE_BITS, PtxFunction, PtxModule, PtxVariable
from .results import Unsupported

_POINTER = re.compile(
    rf"(?:(?P<mask>0[xX]\w+)\()?(?P<generic>generic\()?(?P<name>{IDENTIFIER})\)?(?:\s*\+\s*(?P<offset>\d+))?\)?"
)
DYNAMIC_SHARED = PtxVariable("dynamic shared memory", "shared", 0, extern=True)
# Cooperative groups keep their barriers here. They rely on nothing that it holds at the start, and it is not watched.
RESERVED_SHARED = PtxVariable("reserved memory", "shared", 288)
_KIB = 1024
_FIRST_COMPACT, _SPARE_COMPACT = _KIB, 27 * _KIB  # a descriptor reaches 256 KiB, and a block has up to 227


def aligned(size: int, alignment: int = 16) -> int:
    return -(-size // alignment) * alignment


class ModuleVariables:
    """The __device__ and __constant__ variables. Each gets its memory when a kernel first names it."""

    def __init__(self, module: PtxModule) -> None:
        self.by_name = module.variables
        self.globals = [variable for variable in self.by_name.values() if variable.space == "global"]
        self.constants = [variable for variable in self.by_name.values() if variable.space == "const"]
        self.memory: dict[PtxVariable, NDArray[np.uint8]] = {}

    def address_of(self, variable: PtxVariable) -> int:
        if variable.extern or variable not in self.globals + self.constants:
            raise Unsupported(f"The PTX does not define the variable `{variable.name}` at module level.")
        if variable not in self.memory:
            self.memory[variable] = np.zeros(variable.size, np.uint8)  # first, as an initializer may point back here
            try:
                self._initialize(variable)
            except (ValueError, KeyError):
                del self.memory[variable]
                raise Unsupported(
                    f"The cpu backend cannot initialize `{variable.name}`: it may hold function pointers."
                ) from None
        if variable.space == "global":
            return addresses.region_start(addresses.variable_region(self.globals.index(variable)))
        return addresses.segment_start(1 + self.constants.index(variable))

    def _initialize(self, variable: PtxVariable) -> None:
        bits, is_float = TYPE_BITS[variable.element], variable.element in ("f32", "f64")
        data = bytearray()
        for item in filter(None, map(str.strip, re.split(r"[{},]", variable.initializer))):
            pointer = _POINTER.fullmatch(item)
            value = self._pointer(pointer) if pointer else literal_bits(parse_number(item), bits, is_float)
            data += (value % (1 << bits)).to_bytes(bits // 8, "little")
        self.memory[variable][: len(data)] = np.frombuffer(data, np.uint8)

    def _pointer(self, pointer: re.Match[str]) -> int:
        target = self.by_name[pointer["name"]]
        value = self.address_of(target) + int(pointer["offset"] or 0)
        if pointer["generic"]:
            value += addresses.generic_base(SPACES[target.space])
        if pointer["mask"]:  # picks one byte of the pointer
            mask = int(pointer["mask"], 16)
            value = (value & mask) // (mask & -mask)
        return value


class VariableLayout:
    """One kernel's variables, placed as its code names them."""

    def __init__(self, module_variables: ModuleVariables, entry: PtxFunction, local_offset: int) -> None:
        self.module_variables = module_variables
        self.parameters = entry.parameters
        self.local_offset = aligned(local_offset)
        self.ends = {SHARED: 0, LOCAL: self.local_offset, PARAM: 0}
        self.offsets: dict[PtxVariable, int] = {}
        self.segments: list[PtxVariable | None] = [None, *module_variables.constants]
        self.compact_starts: dict[PtxVariable, int] = {}
        self.named: dict[PtxVariable, None] = {}
        """Those of the module that it uses."""
        for parameter in entry.parameters:
            self.offset_of(parameter)

    @property
    def is_compact(self) -> bool:
        return bool(self.compact_starts)

    def make_compact(self, shared: list[PtxVariable]) -> None:
        """Each is aligned only as it asks to be. Gaps of whole KiB catch a stray index, and change no swizzle."""
        static = [variable for variable in shared if not variable.extern]
        alignments = {variable: variable.alignment for variable in static}
        alignments[DYNAMIC_SHARED] = max((variable.alignment for variable in shared if variable.extern), default=1)
        self.compact_starts[RESERVED_SHARED], end = _FIRST_COMPACT // 2, _FIRST_COMPACT
        for variable, alignment in alignments.items():
            self.compact_starts[variable] = aligned(end, max(alignment, 16))
            end = self.compact_starts[variable] + variable.size + _SPARE_COMPACT // len(alignments) // _KIB * _KIB
        self.segments += reversed(self.compact_starts)
        for variable in static:
            self.offset_of(variable)

    def start_of(self, segment: int) -> int:
        variable = self.segments[segment]
        return self.compact_starts[variable] if variable in self.compact_starts else addresses.segment_start(segment)

    def segment_at(self, space: int, address: int) -> int:
        """The one that a stray address was most likely meant for."""
        if space != SHARED or not self.is_compact:
            return address >> addresses.SEGMENT_BITS
        below = [each for each, start in self.compact_starts.items() if _FIRST_COMPACT <= start <= address + _KIB // 2]
        return self.segments.index(below[-1]) if below else 0

    def space_of(self, variable: PtxVariable) -> int:
        if variable.space == "param" and variable not in self.parameters:
            return LOCAL  # an argument or result of a call
        return SPACES[variable.space]

    def offset_of(self, variable: PtxVariable) -> int:
        """In the block's shared memory, the thread's record, or the launch's arguments."""
        if variable not in self.offsets:
            space = self.space_of(variable)
            self.offsets[variable] = self.ends[space]
            self.ends[space] += aligned(variable.size)
        return self.offsets[variable]

    def address_of(self, variable: PtxVariable) -> int:
        """In the variable's own state space."""
        if self.space_of(variable) in (GLOBAL, CONST):
            self.named[variable] = None
            return self.module_variables.address_of(variable)
        if variable.extern:  # every `extern __shared__` array names the same memory
            variable = DYNAMIC_SHARED
        else:
            self.offset_of(variable)
        if variable not in self.segments:
            self.segments.append(variable)
        if len(self.segments) > addresses.MAX_SEGMENTS or variable.size >= 1 << (addresses.SEGMENT_BITS - 1):
            raise Unsupported(f"The cpu backend has no address range left for `{variable.name}`.")
        return self.start_of(self.segments.index(variable))
