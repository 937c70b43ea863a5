"""The parsed form of PTX."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ..results import Unsupported

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "f16": 16,
    "bf16": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "b128": 128,
}


@dataclass(frozen=True, eq=False)
class Register:
    """Compared by identity: each scope and each inlined call has its own."""

    name: str
    bits: int


@dataclass(frozen=True, eq=False)
class PtxVariable:
    name: str
    space: str
    size: int
    element: str = "b8"
    extern: bool = False
    initializer: str = ""
    alignment: int = 1


@dataclass(frozen=True, eq=False)
class Label:
    name: str


@dataclass(frozen=True)
class Immediate:
    value: int
    float_bits: int = 0  # 32 or 64 when `value` holds the bits of a float


@dataclass(frozen=True)
class Name:
    """A special register, a function, or the sink `_`."""

    text: str


@dataclass(frozen=True)
class Address:
    """`[base + offset]`, or `base + offset` as a value."""

    base: "Operand"
    offset: int


@dataclass(frozen=True)
class Negated:
    predicate: "Operand"


@dataclass(frozen=True)
class Group:
    """A vector `{a, b}`, a pair of results `a|b`, a call's `(a, b)`, or a table of branch targets."""

    items: tuple["Operand", ...]


Operand = Register | PtxVariable | Label | Immediate | Name | Address | Negated | Group


@dataclass(frozen=True)
class PtxLocation:
    ptx_line: int
    source: str | None = None  # the user's own "file:line"
    callers: tuple[str, ...] = ()  # the lines that it was inlined at, from the nearest out

    @property
    def with_callers(self) -> str:
        return f"{self} (called from {', '.join(self.callers[:2])})" if self.callers else str(self)

    def __str__(self) -> str:
        return self.source or f"PTX line {self.ptx_line}"


# Instructions whose first operand is not a result. A first operand in brackets never is.
_NO_RESULT = {"bra", "brx", "bar", "barrier", "nanosleep", "pmevent", "cp", "check_ticket"}


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    location: PtxLocation
    guard: Operand | None = None

    @property
    def opcode(self) -> str:
        return ".".join((self.name, *self.modifiers))

    @property
    def has_result(self) -> bool:
        if not self.operands or isinstance(self.operands[0], Address):
            return False
        return self.name not in _NO_RESULT or "red" in self.modifiers

    def written(self) -> list[Register]:
        return self._registers[0]

    def read(self) -> list[Register]:
        return self._registers[1]

    @cached_property
    def _registers(self) -> tuple[list[Register], list[Register]]:
        has_result, updates = self.has_result, self.name == "wgmma"  # it adds to its result in place
        sources = (*self.operands[has_result and not updates :], self.guard)
        written = list(registers_in(self.operands[0])) if has_result else []
        return written, [register for operand in sources for register in registers_in(operand)]

    def unsupported(self, reason: str = "") -> Unsupported:
        because = f": {reason}" if reason else ""
        return Unsupported(f"The cpu backend cannot run `{self.opcode}` at {self.location}{because}.")


Body = list[Instruction | Label]


def registers_in(operand: Operand | None) -> Iterator[Register]:
    if isinstance(operand, Register):
        yield operand
    elif isinstance(operand, Address):
        yield from registers_in(operand.base)
    elif isinstance(operand, Negated):
        yield from registers_in(operand.predicate)
    elif isinstance(operand, Group):
        for item in operand.items:
            yield from registers_in(item)


@dataclass(frozen=True)
class PtxFunction:
    """An entry or device function. Its body stays text until a kernel needs it."""

    name: str
    is_entry: bool
    results: tuple[PtxVariable, ...]
    parameters: tuple[PtxVariable, ...]
    directives: str
    body: str
    first_line: int


@dataclass
class PtxModule:
    functions: dict[str, PtxFunction] = field(default_factory=dict)
    variables: dict[str, PtxVariable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    capability: int = 90
