"""Reads kernels' signatures from C++ text. It does not compile, so it also reads a file that needs flags or macros."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_NOT_CODE = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'"""
    r"""|^[ \t]*\#(?:\\\n|[^\n])*""",
    re.S | re.M,
)
_ATTRIBUTE = re.compile(r"\b(?:__launch_bounds__|__cluster_dims__|__maxnreg__|__attribute__|__align__|alignas)\s*\(")
_IGNORED_WORDS = re.compile(r"\[\[.*?\]\]|\b(?:__restrict__|__restrict|restrict|volatile|__grid_constant__)\b")
_TYPE_WORDS = {"char", "short", "int", "long", "unsigned", "signed", "float", "double", "bool", "void"}
_CLOSERS = {"(": ")", "{": "}", "[": "]", "<": ">"}


@dataclass(frozen=True)
class Declaration:
    """A parameter or a field."""

    name: str
    type: str
    """Without `const`, stars and namespaces."""
    pointers: int = 0
    is_const: bool = False
    extents: tuple[str, ...] = ()
    default: str = ""


@dataclass(frozen=True)
class Signature:
    name: str
    """With its namespaces."""
    template: tuple[Declaration, ...]
    parameters: tuple[Declaration, ...]
    body: str


def code_of(text: str) -> str:
    """The text without comments, strings, directives and attributes."""
    code = _IGNORED_WORDS.sub(" ", _NOT_CODE.sub(" ", text))
    while match := _ATTRIBUTE.search(code):
        code = f"{code[: match.start()]} {code[closing(code, match.end() - 1) + 1 :]}"
    return code


def signatures_in(code: str) -> Iterator[Signature]:
    """The `__global__` functions that are defined, not just declared."""
    for match in re.finditer(r"\b__global__\b", code):
        if found := _definition_after(code, match.end()):
            name, parameters, body = found
            head = code[max(code.rfind(sign, 0, match.start()) for sign in ";{}") + 1 : match.start()]
            template = re.search(r"\btemplate\s*<(.*)>", head, re.S)
            yield Signature(
                "::".join([*_namespaces_at(code, match.start()), name]),
                declarations(template[1]) if template else (),
                declarations(parameters),
                body,
            )


def fields_of(struct: str, code: str) -> list[Declaration] | None:
    """None where the layout cannot be read off the text, as with a base class or a bit field."""
    name = re.escape(struct)
    openings = [match.end() - 1 for match in re.finditer(rf"\b(?:struct|class)\s+{name}\s*\{{", code)]
    for match in re.finditer(r"\btypedef\s+struct\s*\w*\s*\{", code):
        if re.match(rf"\s*{name}\s*;", code[closing(code, match.end() - 1) + 1 :]):
            openings.append(match.end() - 1)
    if not openings:
        return None
    body = re.sub(r"\b(?:public|private|protected)\s*:", "", code[openings[0] + 1 : closing(code, openings[0])])
    if re.search(r"\b(?:union|struct|class|virtual)\b[^;]*\{|\w\s*:\s*\d+\s*[;,]", body):
        return None
    while (start := body.find("{")) >= 0:
        body = f"{body[:start]};{body[closing(body, start) + 1 :]}"
    fields = []
    for statement in filter(str.strip, body.split(";")):
        if not re.match(r"\s*(?:static|using|typedef|enum|friend)\b|[^=]*\(|.*\boperator\b", statement, re.S):
            first, *others = split_list(statement)
            fields.append(_declaration(first))
            shared = "const " * fields[-1].is_const + fields[-1].type
            fields += [_declaration(f"{shared} {other}") for other in others]
    return fields


def aliases_in(code: str) -> dict[str, Declaration]:
    """What each `using` and `typedef` name stands for. One with several meanings, as under `#if`, is left out."""
    found = [_declaration(f"{type} {name}") for name, type in re.findall(r"\busing\s+(\w+)\s*=([^;]+);", code)]
    found += [_declaration(text) for text in re.findall(r"\btypedef\s+([^;{(]+);", code)]
    return {each.name: each for each in found if all(each == other for other in found if other.name == each.name)}


def declarations(text: str) -> tuple[Declaration, ...]:
    return tuple(_declaration(part) for part in split_list(text) if part != "void")


def split_list(text: str) -> list[str]:
    """Splits at the commas that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for sign in re.finditer(r"<<|[(\[{<>}\]),]", text):
        depth += (sign[0] in _CLOSERS) - (sign[0] in _CLOSERS.values())
        if sign[0] == "," and depth <= 0:
            parts.append(text[start : sign.start()])
            start = sign.end()
    return [" ".join(part.split()) for part in [*parts, text[start:]] if part.strip()]


def closing(code: str, opening: int) -> int:
    """Where the bracket at `opening` closes, or the end of the text."""
    pair, depth = code[opening] + _CLOSERS[code[opening]], 0
    for sign in re.compile(f"[{re.escape(pair)}]").finditer(code, opening):
        depth += 1 if sign[0] == pair[0] else -1
        if depth == 0:
            return sign.start()
    return len(code)


def _definition_after(code: str, start: int) -> tuple[str, str, str] | None:
    """The name, parameters and body. Brackets that no body follows belong to a macro such as LAUNCH_BOUNDS(256)."""
    while call := re.compile(r"[^;{}(]*?(\w+)\s*\(").match(code, start):
        start = closing(code, call.end() - 1) + 1
        if brace := re.compile(r"\s*(?:noexcept\s*)?\{").match(code, start):
            return call[1], code[call.end() : start - 1], code[brace.end() : closing(code, brace.end() - 1)]
    return None


def _namespaces_at(code: str, position: int) -> list[str]:
    opened = re.finditer(r"\bnamespace\s+([\w:]+)\s*\{", code[:position])
    return [match[1] for match in opened if closing(code, match.end() - 1) > position]


def _declaration(text: str) -> Declaration:
    text, _, default = text.partition("=")
    extents = tuple(extent.strip() for extent in re.findall(r"\[(.*?)\]", text))
    text = re.sub(r"\[.*?\]|<.*>", " ", text, flags=re.S)
    is_const = "const" in re.findall(r"\w+", text.partition("*")[0])
    words = re.findall(r"\w+", re.sub(r"\w*\s*::|\b(?:const|struct|enum)\b", " ", text))
    name = words.pop() if len(words) > 1 and words[-1] not in _TYPE_WORDS else ""
    return Declaration(name, " ".join(words), text.count("*"), is_const, extents, default.strip())
