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
        for parameter in entry.parameters:
            self.offset_of(parameter)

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
            return self.module_variables.address_of(variable)
        if variable.extern:  # every `extern __shared__` array names the same memory
            variable = DYNAMIC_SHARED
        else:
            self.offset_of(variable)
        if variable not in self.segments:
            self.segments.append(variable)
        if len(self.segments) > addresses.MAX_SEGMENTS or variable.size >= 1 << (addresses.SEGMENT_BITS - 1):
            raise Unsupported(f"The cpu backend has no address range left for `{variable.name}`.")
        return addresses.segment_start(self.segments.index(variable))
