"""Reads the top level of a PTX module: files, variables and function headers."""

import math
import re
import struct
from collections.abc import Iterator

from ..results import Unsupported
from .syntax import TYPE_BITS, Function, Immediate, Module, Variable

IDENTIFIER = r"[A-Za-z_$%][\w$]*"

_COMMENT_OR_STRING = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TOP_LEVEL = re.compile(
    r"""\s*(?:
        \.file\s+(?P<file>\d+)\s+"(?P<path>[^"]*)"[^\n]*
      | \.address_size\s+(?P<address_size>\d+)
      | \.version\s+[\d.]+ | \.target\s+\w+(?:\s*,\s*\w+)* | \.(?:pragma|alias)\b[^;]*;
      | \.section\b[^{]*\{[^}]*\}
      | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b(?:\.pragma[^;]*;|[^{;])*)(?P<opens>[{;])
      | (?P<variable>(?:\.(?:visible|extern|weak|common)\s+)*\.(?:global|const|shared|local)\b[^;]*);
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(
    rf"\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>{IDENTIFIER})"
    r"\s*(?:\((?P<parameters>[^)]*)\))?(?P<directives>.*)",
    re.DOTALL,
)
_QUALIFIER = re.compile(r"\s*\.(align\s+\d+|attribute\s*\([^)]*\)|[\w:]+)")
_DECLARATOR = re.compile(rf"\s*({IDENTIFIER})\s*((?:\[\s*\d*\s*\]\s*)*)")
_BRACE = re.compile(r"[{}]")


def parse_module(ptx: str) -> Module:
    text = _COMMENT_OR_STRING.sub(_without_comment, ptx).rstrip("\0 \t\r\n")
    module = Module()
    position = 0
    while position < len(text):
        item = _TOP_LEVEL.match(text, position)
        if item is None:
            rest = text[position:].lstrip()
            line = text.count("\n", 0, len(text) - len(rest)) + 1
            raise Unsupported(f"The cpu backend cannot read PTX line {line}: `{rest.splitlines()[0][:80]}`.")
        position = item.end()
        if item["file"]:
            module.files[int(item["file"])] = item["path"]
        elif item["address_size"] not in (None, "64"):
            raise Unsupported("The cpu backend runs only PTX with `.address_size 64`.")
        elif item["variable"]:
            module.variables.update((variable.name, variable) for variable in parse_variables(item["variable"]))
        elif item["opens"] == "{":
            end = _closing_brace(text, position)
            function = _function(item["function"], text[position:end], text.count("\n", 0, position) + 1)
            module.functions[function.name] = function
            position = end + 1
    return module


def _without_comment(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else " " + "\n" * match[0].count("\n")


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise Unsupported("The PTX ends inside a function.")


def _function(header: str, body: str, first_line: int) -> Function:
    parts = _HEADER.search(header)
    if parts is None:
        raise Unsupported(f"The cpu backend cannot read the function header before PTX line {first_line}.")
    results, parameters = (
        tuple(variable for item in (listed or "").split(",") if item.strip() for variable in parse_variables(item))
        for listed in (parts["results"], parts["parameters"])
    )
    return Function(parts["name"], parts["kind"] == "entry", results, parameters, parts["directives"], body, first_line)


def parse_variables(declaration: str) -> Iterator[Variable]:
    """The variables of a declaration such as `.shared .align 4 .b8 tile[256]`."""
    head, _, initializer = declaration.partition("=")
    qualifiers = []
    position = 0
    while qualifier := _QUALIFIER.match(head, position):
        qualifiers.append(qualifier[1])
        position = qualifier.end()
    space = next((word for word in qualifiers if word in ("global", "const", "shared", "local", "param", "reg")), None)
    element = next((word for word in qualifiers if word in TYPE_BITS), None)
    lanes = next((int(word[1]) for word in qualifiers if word in ("v2", "v4")), 1)
    for text in head[position:].split(","):
        declarator = _DECLARATOR.fullmatch(text)
        if declarator is None or space is None or element is None:
            raise Unsupported(f"The cpu backend cannot read the declaration `{' '.join(head.split())}`.")
        unsized = initializer.count(",") + 1 if initializer else 0
        count = math.prod(int(dim or unsized) for dim in re.findall(r"\[\s*(\d*)\s*\]", declarator[2]))
        size = count * lanes * max(TYPE_BITS[element] // 8, 1)
        yield Variable(declarator[1], space, size, element, "extern" in qualifiers, initializer.strip())


def parse_number(text: str) -> Immediate:
    """A PTX literal. Raises ValueError for anything else."""
    sign, digits = (-1, text[1:].lstrip()) if text.startswith("-") else (1, text)
    if digits[:2].lower() in ("0f", "0d"):
        bits = 32 if digits[1] in "fF" else 64
        return Immediate(int(digits[2:], 16) ^ (sign < 0) << (bits - 1), bits)
    if re.fullmatch(r"0[0-7]+U?", digits):
        return Immediate(sign * int(digits.rstrip("U"), 8))
    if re.fullmatch(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?", digits):
        return Immediate(sign * int(digits.rstrip("U"), 0))
    if not re.match(r"\.?\d", digits):
        raise ValueError(f"`{text}` is not a number")
    return Immediate(int.from_bytes(struct.pack("<d", sign * float(digits)), "little"), 64)


def literal_bits(literal: Immediate, bits: int, is_float: bool) -> int:
    """The bits of a literal used as an operand of that width."""
    if literal.float_bits == bits or not (literal.float_bits or is_float):
        return literal.value & ((1 << bits) - 1)
    formats = {32: "<f", 64: "<d"}
    if bits not in formats:
        raise ValueError(f"a float literal cannot have {bits} bits")
    value: float = literal.value
    if literal.float_bits:
        (value,) = struct.unpack(formats[literal.float_bits], literal.value.to_bytes(literal.float_bits // 8, "little"))
    return int.from_bytes(struct.pack(formats[bits], value), "little")
