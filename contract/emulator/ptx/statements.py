"""Reads a function's body into instructions, with names resolved through its `{ }` scopes."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath

from ..results import Unsupported
from .parser import IDENTIFIER, parse_number, parse_variables
from .syntax import (
    TYPE_BITS,
    Address,
    Body,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Location,
    Module,
    Name,
    Negated,
    Operand,
    Register,
)

_STATEMENT = re.compile(
    rf"""(?P<space>[\s;]*)(?:
        (?P<brace>[{{}}])
      | \.loc\s+(?P<place>\d+\s+\d+\s+\d+)(?:\s*,\s*function_name[^,]*,\s*inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?
      | (?P<table>{IDENTIFIER})\s*:\s*\.branchtargets(?P<targets>[^;]*);
      | (?:{IDENTIFIER}\s*:\s*\.call(?:prototype|targets)|\.pragma)[^;]*;
      | (?P<label>{IDENTIFIER})\s*:(?!:)
      | \.reg\s*\.(?P<type>\w+)\s*(?P<registers>[^;]*);
      | (?P<variable>\.[^;]*);
      | (?:@\s*(?P<guard>!?\s*{IDENTIFIER})\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);
    )""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_SUM = re.compile(rf"({IDENTIFIER})\s*(?:\+|(?=-))\s*(.+)")
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d*)")
_TOOLKIT_HEADER = re.compile(
    r"/(nvidia/cu\w+|cuda(-[\d.]+|/v[\d.]+)?|targets/[\w-]+|cupy/_core)/include/|^/usr/include/|__nv_", re.IGNORECASE
)


class Scope:
    def __init__(self, parent: "Scope | None", names: Mapping[str, Operand] | None = None) -> None:
        self.parent = parent
        self.names: dict[str, Operand] = dict(names or {})
        self.families: dict[str, tuple[int, int]] = {}  # `.reg .b32 %r<9>` is "%r": (9, 32)

    def declare_registers(self, type_name: str, names: str) -> None:
        for declarator in names.split(","):
            name, _, count = (part.strip() for part in declarator.partition("<"))
            if count:
                self.families[name] = (int(count.rstrip(">")), TYPE_BITS[type_name])
            else:
                self.names[name] = Register(name, TYPE_BITS[type_name])

    def find(self, name: str) -> Operand:
        if name in self.names:
            return self.names[name]
        if (numbered := _NUMBERED.fullmatch(name)) and numbered[1] in self.families:
            count, bits = self.families[numbered[1]]
            if int(numbered[2]) < count:
                return self.names.setdefault(name, Register(name, bits))
        return self.parent.find(name) if self.parent else Name(name)

    def operands(self, text: str) -> tuple[Operand, ...]:
        return tuple(self.operand(item.strip()) for item in _OPERAND.findall(text) if not item.isspace())

    def operand(self, text: str) -> Operand:
        if text in self.names:
            return self.names[text]
        if text[0] in "{(":
            return Group(self.operands(text[1:-1]))
        if text[0] == "[":
            inside = self.operands(text[1:-1])
            if len(inside) != 1:
                return Group(inside)
            return inside[0] if isinstance(inside[0], Address) else Address(inside[0], 0)
        if text[0] == "!":
            return Negated(self.operand(text[1:].strip()))
        if "|" in text:
            return Group(self.operands(text.replace("|", ",")))
        if text[0] in "-.0123456789":
            return parse_number(text)
        if offset := _SUM.fullmatch(text):
            return Address(self.find(offset[1]), parse_number(offset[2]).value)
        return Immediate(32) if text == "WARP_SZ" else self.find(text)


class SourceLines:
    """Follows `.loc` directives, and leads from code inlined out of CUDA's headers back to the user's line."""

    def __init__(self, files: Mapping[int, str], call_site: str | None) -> None:
        self.user_files = {
            number: PureWindowsPath(path).name  # splits at either kind of slash
            for number, path in files.items()
            if not _TOOLKIT_HEADER.search(path.replace("\\", "/"))
        }
        self.call_site = self.current = call_site
        self.seen: dict[tuple[int, ...], str | None] = {}

    def move(self, place: str, caller: str | None) -> None:
        here = tuple(map(int, place.split()))
        outer = tuple(map(int, caller.split())) if caller else None
        if here[1] == 0:  # compiler-made code belongs to no line
            return
        inherited = (self._own(outer) or self.seen.get(outer)) if outer else None
        self.current = self.seen[here] = self._own(here) or inherited or self.call_site or self.current

    def _own(self, place: tuple[int, ...]) -> str | None:
        return f"{self.user_files[place[0]]}:{place[1]}" if place[0] in self.user_files and place[1] else None


def parse_body(module: Module, function: Function, bound: Mapping[str, Operand], call_site: str | None) -> Body:
    """A fresh copy of the body, with its own registers and labels. `bound` gives its parameters."""
    outermost = Scope(Scope(None, module.variables), bound)
    # Labels may be used before they appear, so every declaration is read before any operand.
    statements = list(_declare(function, outermost, SourceLines(module.files, call_site)))
    body: Body = []
    for statement, scope, location in statements:
        try:
            if statement["label"]:
                label = scope.names[statement["label"]]
                assert isinstance(label, Label)
                body.append(label)
            elif statement["table"]:
                scope.names[statement["table"]] = Group(scope.operands(statement["targets"]))
            else:
                name, *modifiers = statement["opcode"].split(".")
                guard = scope.operand(statement["guard"]) if statement["guard"] else None
                body.append(Instruction(name, tuple(modifiers), scope.operands(statement["operands"]), location, guard))
        except ValueError:
            raise _unreadable(statement[0], location) from None
    return body


def _declare(function: Function, scope: Scope, lines: SourceLines) -> Iterator[tuple[re.Match[str], Scope, Location]]:
    text, position, line = function.body, 0, function.first_line
    end = len(text.rstrip("; \t\r\n"))
    while position < end:
        statement = _STATEMENT.match(text, position)
        if statement is None:
            raise _unreadable(text[position:], Location(line, lines.current))
        location = Location(line + statement["space"].count("\n"), lines.current)
        position, line = statement.end(), line + statement[0].count("\n")
        if statement["brace"]:
            scope = Scope(scope) if statement["brace"] == "{" else scope.parent or scope
        elif statement["place"]:
            lines.move(statement["place"], statement["caller"])
        elif statement["registers"]:
            try:
                scope.declare_registers(statement["type"], statement["registers"])
            except (KeyError, ValueError):
                raise _unreadable(statement[0], location) from None
        elif statement["variable"]:
            scope.names.update((variable.name, variable) for variable in parse_variables(statement["variable"]))
        elif statement["label"] or statement["table"] or statement["opcode"]:
            if statement["label"]:
                scope.names[statement["label"]] = Label(statement["label"])
            yield statement, scope, location


def _unreadable(text: str, location: Location) -> Unsupported:
    return Unsupported(f"The cpu backend cannot read `{' '.join(text.split())[:80]}` at {location}.")
