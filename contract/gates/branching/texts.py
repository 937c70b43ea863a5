"""Reads the text that a kernel's launcher can reach: the constants that it compares, and the kernels that it names."""

import ast
import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from contract.compile.declarations import Declaration, SourceIndex
from contract.compile.lexer import Tokens
from contract.errors import NoVerdict
from contract.spec.expressions import parse_expression
from contract.spec.files import files_of
from contract.spec.functions import Function, reached_statements
from contract.spec.model import Kernel

_TELLING_PIECE = 3
_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_IN_AN_OPERAND = {"+", "-", "*", "/", "%", "<<", ">>", ".", "->", "::"}
_KEYWORDS = {"if", "else", "while", "for", "return", "case", "constexpr"}
_DEFINE = re.compile(r"#\s*define\s+(\w+)(\([^)]*\))?(.*)", re.S)
_CONSTANT_NAME = re.compile(r"k[A-Z]\w*|[A-Z][A-Z\d_]+")
_AXIS = re.compile(r"(\w+)\.(?:shape\[|size\(|sizes\(\)\[)(-?\d)[\])]|len\((\w+)\)")
_NO_SIZE = re.compile(r"\b(ndim|dim ?\( ?\)|len\(\w+\.shape\)|(threadIdx|blockIdx) \. [xyz])$")
_CPP_IN_A_STRING = re.compile(r"__global__|#include|::Tensor")


class Relation(Enum):
    EQUALS = "=="
    AT_MOST = "<="
    AT_LEAST = ">="
    MENTIONS = "a number in a table, an argument or a modulus"


@dataclass(frozen=True)
class Constraint:
    subject: str
    relation: Relation
    value: int
    """It makes the comparison true: `n < 64` is read as `n <= 63`."""


class ReachedText:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        steps = (kernel.setup, kernel.launch)
        functions = [each for each in steps if isinstance(each, Function)]
        specs = [spec for each in steps if not isinstance(each, Function) for spec in each]
        files = {file: text.decode(errors="replace") for file, text in files_of(kernel, functions).items()}
        python = [text for file, text in files.items() if file.suffix == ".py" and functions]
        self._python = reached_statements(python, {each.name for each in functions})
        self._python += [expression.tree for spec in specs for expression in spec.expressions]
        self._nodes = [node for tree in self._python for node in _in_order(tree)]
        strings = [node.value for node in self._nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        inline = {Path(f"inline{at}"): text for at, text in enumerate(strings) if _CPP_IN_A_STRING.search(text)}
        self._cpp = {file: text for file, text in files.items() if file.suffix not in (".py", ".ptx")} | inline
        names = [piece for spec in specs for piece in getattr(spec, "entry", None) or getattr(spec, "function", ())]
        texts = [each for each in (*strings, *names) if isinstance(each, str) and each not in inline.values()]
        # An extension's functions are attributes; `module.launch` takes its entry as a string.
        texts += [node.attr for node in self._nodes if isinstance(node, ast.Attribute) and kernel.arrays]
        self._roots = set(re.findall(r"\w+", " ".join(texts)))
        self._flags = kernel.source.flags if kernel.source else ()
        self.dim_named = functools.cache(self._dim_named)
        """The dim that a subject such as `rows`, `p.num_rows` or `x.shape[0]` plainly is."""

    @functools.cached_property
    def in_launcher(self) -> list[Constraint]:
        """In Python, in the contract's launch expressions, and in C++ host code."""
        has_host_code = bool(self._kernel.calls or self._kernel.arrays)
        return [*self._python_comparisons(), *(self._cpp_comparisons(for_host=True) if has_host_code else ())]

    @functools.cached_property
    def in_kernels(self) -> list[Constraint]:
        return list(self._cpp_comparisons(for_host=False))

    @property
    def kernels(self) -> list[str]:
        """The `__global__` functions, without their namespaces."""
        index = self._index
        words = self._reach(for_host=True)[1] if self._kernel.calls or self._kernel.arrays else self._roots
        names = dict.fromkeys(each.names[0] for each in index.declarations if index.is_kernel(each))
        return [name for name in names if name in words]

    def is_template_argument(self, subject: str) -> bool:
        return subject in self._template_arguments

    @functools.cached_property
    def _template_arguments(self) -> set[str]:
        lists = [each for text in self._cpp.values() for each in re.findall(r"template\s*<([^>]*)", text)]
        return {name for each in lists for name in re.findall(r"(?:int|unsigned|long|_t)\s+(\w+)", each)}

    def _dim_named(self, subject: str) -> str | None:
        kernel = self._kernel
        subject = self._aliases.get(subject, subject)
        if (axis := _AXIS.fullmatch(subject)) and (tensor := kernel.tensors.get(axis[1] or axis[3])):
            at = int(axis[2] or 0)
            subject = tensor.dims[at].text if -len(tensor.dims) <= at < len(tensor.dims) else ""
        last = re.sub(r"^(\w+(\.|->))*((num|n)_)?", "", subject)
        return next((name for name in kernel.shapes[0] if name in (subject, last, last.lower())), None)

    @functools.cached_property
    def _aliases(self) -> dict[str, str]:
        """From `m = x.shape[0]` and `m, k = x.shape`."""
        found = {}
        for target, value in _assignments(self._nodes):
            if isinstance(target, ast.Name) and _AXIS.fullmatch(text := ast.unparse(value)):
                found[target.id] = text
            elif isinstance(target, ast.Tuple) and (
                whole := re.fullmatch(r"(\w+)\.(shape|size\(\))", ast.unparse(value))
            ):
                found |= {ast.unparse(name): f"{whole[1]}.shape[{at}]" for at, name in enumerate(target.elts)}
        return found

    def _python_comparisons(self) -> Iterator[Constraint]:
        named = {t.id: ast.unparse(value) for t, value in _assignments(self._nodes) if isinstance(t, ast.Name)}
        named = {name: text for name, text in named.items() if name not in self._kernel.shapes[0]}
        constants = _Constants(self._kernel, named)
        for node in self._nodes:
            if isinstance(node, ast.Compare):
                for sign, left, right in zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False):
                    yield from _python_comparison(constants, left, sign, right)
            elif isinstance(node, ast.Match):
                values = [each for case in node.cases for each in _in_order(case.pattern)]
                for value in (each.value for each in values if isinstance(each, ast.MatchValue)):
                    yield from constants.compared(ast.unparse(node.subject), "==", ast.unparse(value))
            elif isinstance(node, ast.Constant) and type(node.value) is int:
                yield Constraint("", Relation.MENTIONS, node.value)

    @functools.cached_property
    def _index(self) -> SourceIndex:
        """Its macros lead only to names that they mostly spell: `prefix##1` is not meant to make `quantize_q8_1`."""
        index, spelt = SourceIndex(self._cpp, self._flags), dict[str, set[str]]()
        for match in _defines(index, self._flags):
            parameters = re.findall(r"\w+", match[2] or "")
            spelt.setdefault(match[1], set()).update(set(re.findall(r"\w+", match[3])).difference(parameters))
        for name, words in index.macros.items():
            pieces = [piece for piece in spelt[name] if len(piece) >= _TELLING_PIECE]
            words -= {word for word in words - spelt[name] if not any(piece in word for piece in pieces)}
        return index

    def _reach(self, *, for_host: bool) -> tuple[set[Declaration], set[str]]:
        index, roots = self._index, self._roots
        bound = [each for found in index.declarations for each in found.bindings if each.name in roots]
        words = roots.union(*(each.words for each in bound))
        return index.reach(words, lambda each: not each.bindings and (not for_host or index.is_for_host(each)))

    def _cpp_comparisons(self, *, for_host: bool) -> Iterator[Constraint]:
        index, (reached, words) = self._index, self._reach(for_host=for_host)
        macros = [(match, Tokens(f";{match[3]}")) for match in _defines(index, self._flags) if match[1] in words]
        spans = [(each.tokens, each.first, each.last) for each in index.declarations if each in reached]
        spans += [(tokens, 1, len(tokens) - 1) for _, tokens in macros]
        named = {name: text for span in spans for name, text in _cpp_constants(*span)}
        named |= {match[1]: _as_python(body.texts(1, len(body))) for match, body in reversed(macros) if not match[2]}
        constants = _Constants(self._kernel, named)
        for span in spans:
            yield from _cpp_comparisons_in(constants, *span)


class _Constants:
    """Works out arithmetic on numbers and on names that stand for them."""

    def __init__(self, kernel: Kernel, named: Mapping[str, str]) -> None:
        self._where, self._named = kernel.where, named
        self._values: dict[str, int | None] = {}

    def text_of(self, text: str) -> str:
        return self._named.get(text, text)

    def value(self, text: str) -> int | None:
        if text not in self._values:
            self._values[text] = None  # also ends a name that is defined by itself
            if all(word in self._named for word in re.findall(r"\b[A-Za-z_]\w*", text)):
                with contextlib.suppress(NoVerdict):
                    expression = parse_expression(text, self._where)
                    parts = {name: self.value(self._named[name]) for name in expression.names}
                    result = None if None in parts.values() else expression(parts)
                    self._values[text] = result if type(result) is int else None
        return self._values[text]

    def compared(self, left: str, sign: str, right: str) -> Iterator[Constraint]:
        if self.value(right) is None:
            left, sign, right = right, _MIRRORED[sign], left
        if (value := self.value(right)) is not None and self.value(left) is None and not _NO_SIZE.search(left):
            relation = {"<": Relation.AT_MOST, ">": Relation.AT_LEAST}.get(sign[0], Relation.EQUALS)
            yield Constraint(left.replace(" ", ""), relation, value + {"<": -1, ">": 1}.get(sign, 0))


def _defines(index: SourceIndex, flags: Iterable[str]) -> list[re.Match[str]]:
    lines = ["#define " + flag[2:].replace("=", " ", 1) for flag in flags if flag.startswith("-D")]
    lines += [each.text for tokens in index.tokens.values() for each in tokens.directives]
    return list(filter(None, map(_DEFINE.match, lines)))


def _in_order(tree: ast.AST) -> Iterator[ast.AST]:
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(list(ast.iter_child_nodes(node)))


def _assignments(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in nodes:
        if isinstance(node, ast.AnnAssign) and node.value:
            yield node.target, node.value
        elif isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            is_paired = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            yield from zip(target.elts, value.elts, strict=False) if is_paired else [(target, value)]  # type: ignore[attr-defined]


def _python_comparison(constants: _Constants, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Iterator[Constraint]:
    if isinstance(sign, ast.In | ast.NotIn):
        table = ast.parse(constants.text_of(ast.unparse(right)), mode="eval").body
        for item in filter(None, getattr(table, "elts", None) or getattr(table, "keys", ())):
            yield from _python_comparison(constants, left, ast.Eq(), item)
    elif isinstance(left, ast.Tuple) and isinstance(right, ast.Tuple):
        for one, other in zip(left.elts, right.elts, strict=False):
            yield from _python_comparison(constants, one, sign, other)
    elif type(sign) in _SIGNS:
        yield from constants.compared(ast.unparse(left), _SIGNS[type(sign)], ast.unparse(right))


def _as_python(texts: Iterable[str]) -> str:
    text = " ".join(re.sub(r"'|[uUlL]+$", "", each) if each[0].isdigit() else each for each in texts)
    return re.sub(r"\w+ :: ", "", text).replace("/", "//")


def _cpp_constants(tokens: Tokens, first: int, last: int) -> Iterator[tuple[str, str]]:
    for at in range(first + 1, last):
        if tokens[at].text == "=" and (name := tokens[at - 1]).kind == "word":
            is_constant = {"const", "constexpr"}.intersection(tokens.texts(max(at - 4, 0), at))
            end = _operand_end(tokens, at, 1)
            if (is_constant or _CONSTANT_NAME.fullmatch(name.text)) and tokens[end + 1].text in (";", ",", "}"):
                yield name.text, _as_python(tokens.texts(at + 1, end))


def _operand_end(tokens: Tokens, sign: int, way: int) -> int:
    """The farthest token of the operand on one side of a sign."""
    at = sign
    while True:
        token = tokens[at + way]
        if token.text in (("(", "[") if way > 0 else (")", "]")) and at + way in tokens.partner:
            if way < 0 and tokens[tokens.partner[at + way] - 1].text in ("if", "while"):
                return at
            at = tokens.partner[at + way]
        elif token.text in _IN_AN_OPERAND or (token.kind in ("word", "number") and token.text not in _KEYWORDS):
            at += way
        else:
            return at


def _cpp_comparisons_in(constants: _Constants, tokens: Tokens, first: int, last: int) -> Iterator[Constraint]:
    def after(at: int) -> str:
        return _as_python(tokens.texts(at + 1, _operand_end(tokens, at, 1)))

    switches: list[tuple[str, int]] = []
    for at in range(first, last + 1):
        token = tokens[at]
        if token.text in _MIRRORED and at not in tokens.partner:
            before = _as_python(tokens.texts(_operand_end(tokens, at, -1), at - 1))
            yield from constants.compared(before, token.text, after(at))
        elif token.text == "switch":
            switches.append((after(at)[1:-1], tokens.close(tokens.close(at + 1) + 1)))
        elif token.text == "case":
            subject = next((subject for subject, end in reversed(switches) if at < end), "a switch")
            yield from constants.compared(subject, "==", after(at))
        elif token.kind == "number" and (value := constants.value(_as_python([token.text]))) is not None:
            yield Constraint("", Relation.MENTIONS, value)
