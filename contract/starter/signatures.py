"""The parameters of a function and the fields of a struct, as far as the text shows them."""

import re
from dataclasses import dataclass

from contract.compile.declarations import ATTRIBUTES, Declaration, SourceIndex
from contract.compile.lexer import Tokens

_IGNORED_WORDS = {
    "__restrict__", "__restrict", "restrict", "volatile", "__grid_constant__", "const", "struct", "enum", "mutable",
}  # fmt: skip
_TYPE_WORDS = {"char", "short", "int", "long", "unsigned", "signed", "float", "double", "bool", "void"}


@dataclass(frozen=True)
class Variable:
    """A parameter or a field."""

    name: str
    type: str
    """Without `const`, stars, namespaces and template arguments. That of an optional is its value's."""
    pointers: int = 0
    is_const: bool = False
    extents: tuple[str, ...] = ()
    default: str = ""
    is_optional: bool = False


@dataclass(frozen=True)
class Signature:
    name: str
    """With its namespaces."""
    template: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    result: tuple[str, ...]
    """The words between the template's parameters and the function's, and those of a type after `->`."""
    body: Tokens


def signature_of(function: Declaration) -> Signature:
    tokens, opening, body = function.tokens, function.parameters or 0, function.body or 0
    angle = next((at + 1 for at in function.head if tokens[at].text == "template"), None)
    after_template = (angle and tokens.template_end(angle)) or function.first - 1
    template = _variables(tokens, angle + 1, after_template - 1) if angle else []
    while template and template[-1].default and "enable_if" in template[-1].type + template[-1].default:
        template.pop()
    return Signature(
        function.full_name,
        tuple(template),
        tuple(_variables(tokens, opening + 1, tokens.close(opening) - 1)),
        (*tokens.texts(after_template + 1, opening - 2), *tokens.texts(tokens.close(opening) + 1, body - 1)),
        Tokens(tokens.source(body, function.last)),
    )


def fields_of(struct: str, program: SourceIndex) -> list[Variable] | None:
    """None where the layout cannot be read off the text, as with a base class or a bit field."""
    found = next((each for each in program.named.get(struct, ()) if each.is_type), None)
    if found is None or found.head_words & {":", "union", "enum"}:
        return None
    fields: list[Variable] = []
    for member in found.members:
        words, tokens = member.head_words, member.tokens
        if words & {"virtual", "~"} or (member.is_type and "enum" not in words):
            return None
        if member.parameters is None and not words & {"static", "using", "typedef", "enum", "friend", "static_assert"}:
            if ":" in words and "?" not in words:
                return None
            first, *others = tokens.split(member.first, member.last - 1, in_declaration=True)
            fields.append(_variable(tokens, *first))
            shared = "const " * fields[-1].is_const + fields[-1].type
            fields += [variable(f"{shared} {tokens.source(*other)}") for other in others]
    return fields


def aliases_in(program: SourceIndex) -> dict[str, Variable]:
    """What each `using` and `typedef` name stands for. One with several meanings, as under `#if`, is left out."""
    meanings: dict[str, set[Variable]] = {}
    for each in program.declarations:
        if each.names and each.head_words >= {"using", "="}:
            sign = next(at for at in each.head if each.tokens[at].text == "=")
            meaning = variable(f"{each.tokens.source(sign + 1, each.last - 1)} {each.names[0]}")
        elif "typedef" in each.head_words and not each.is_type and "(" not in each.head_words:
            meaning = _variable(each.tokens, each.first + 1, each.last - 1)
        else:
            continue
        meanings.setdefault(meaning.name, set()).add(meaning)
    return {name: found.pop() for name, found in meanings.items() if len(found) == 1}


def variable(text: str) -> Variable:
    tokens = Tokens(text)
    return _variable(tokens, 0, len(tokens) - 1)


def split_list(text: str) -> list[str]:
    tokens = Tokens(text)
    return [code_of(tokens, *item) for item in tokens.split(0, len(tokens) - 1, in_declaration=True)]


def code_of(tokens: Tokens, first: int, last: int) -> str:
    """On one line, without comments."""
    gaps = (" " * (at > first and tokens[at].start > tokens[at - 1].end) for at in range(first, last + 1))
    return re.sub(r"\s+", " ", "".join(gap + text for gap, text in zip(gaps, tokens.texts(first, last), strict=True)))


def _variables(tokens: Tokens, first: int, last: int) -> list[Variable]:
    items = tokens.split(first, last, in_declaration=True)
    return [_variable(tokens, *item) for item in items if tokens.texts(*item) != ["void"]]


def _variable(tokens: Tokens, first: int, last: int) -> Variable:
    words: list[str] = []
    extents: list[str] = []
    pointers, is_const, default, value = 0, False, "", None
    for at in tokens.outside_brackets(first, last, in_declaration=True):
        text = tokens[at].text
        if text in ("=", "{"):
            default = code_of(tokens, at + (text == "="), last)
            break
        if text == "[" and tokens[at + 1].text != "[":
            extents.append(code_of(tokens, at + 1, tokens.close(at) - 1))
        elif text == "<" and words[-1:] == ["optional"]:
            value = _variable(tokens, at + 1, (tokens.template_end(at) or last) - 1)
        elif tokens[at].kind == "word" and text not in _IGNORED_WORDS | ATTRIBUTES:
            words += [text] * (tokens[at + 1].text != "::")
        pointers += text == "*"
        is_const |= text == "const" and not pointers
    name = words.pop() if len(words) > 1 and words[-1] not in _TYPE_WORDS else ""
    if value:
        return Variable(name, value.type, value.pointers, is_const or value.is_const, (), default, is_optional=True)
    return Variable(name, " ".join(words), pointers, is_const, tuple(extents), default)
