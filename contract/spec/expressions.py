"""Arithmetic over dims and params. Python's parser reads it; a small walker evaluates it, so no code can run."""

import ast
import copy
import functools
import operator
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from contract.errors import Location, unknown
from contract.memo import Memo

MAX_LENGTH = 2000
MAX_DEPTH = 64
MAX_BITS = 256


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > MAX_BITS:
        raise OverflowError("the exponent is too large")
    return base**exponent


def _shift_left(value: int, places: int) -> int:
    return operator.index(value) * _power(2, operator.index(places))


_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: _power, ast.LShift: _shift_left,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
}  # fmt: skip
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_, ast.Invert: operator.invert,
}  # fmt: skip
_COMPARE: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {"cdiv": lambda a, b: -(-a // b), "min": min, "max": max}
# A struct's fields have no declared type to take, so an argument can state one.
_ARGUMENT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "struct": lambda *fields: fields, "i8": np.int8, "u8": np.uint8, "i16": np.int16, "u16": np.uint16,
    "i32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
_NUMBERS = (int, float)
_CONSTANTS = {"true": True, "false": False}
_PLAIN_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Name, ast.Tuple, ast.List)
_PLAIN_PARTS = (ast.Load, ast.And, ast.Or, *_BINARY, *_UNARY, *_COMPARE)


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr = field(compare=False, repr=False)
    names: frozenset[str] = field(compare=False, repr=False)
    where: Location = field(compare=False, repr=False)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        try:
            return _evaluator(self.tree)(values)
        except (ArithmeticError, TypeError, ValueError, AttributeError) as error:
            raise self.where.error(f"cannot evaluate `{self.text}`{self._at(values)}: {error}") from None

    def size(self, values: Mapping[str, Any]) -> int:
        """The value, which must be a whole number."""
        if type(self.tree) is ast.Name and type(value := values.get(self.tree.id)) is int:  # as most dims are
            return value
        value = self(values)
        if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
            return int(value)
        raise self.where.error(f"`{self.text}` is {value!r}{self._at(values)}, not a whole number; use // or cdiv")

    def check_names(self, known: Collection[str], kind: str = "dim or param") -> None:
        for name in sorted(self.names - set(known)):
            raise self.where.error(f"in `{self.text}`: {unknown(kind, name, known)}")

    def _at(self, values: Mapping[str, Any]) -> str:
        scalars = [f"{name}={values[name]}" for name in sorted(self.names) if np.isscalar(values.get(name))]
        return f" at {', '.join(scalars)}" if scalars else ""


def parse_expression(value: object, where: Location, *, argument: bool = False) -> Expression:
    return _parsed(str(value), where, is_list=False, argument=argument)[0]


def parse_expressions(value: object, where: Location, *, argument: bool = False) -> tuple[Expression, ...]:
    """A YAML list of expressions, or several in one text with commas between them."""
    if isinstance(value, list):
        value = ", ".join(map(str, value))  # YAML splits `[cdiv(n, 4)]` at its comma; this joins it again
    return _parsed(str(value), where, is_list=True, argument=argument) if str(value).strip() else ()


_by_text: Memo[list[Expression]] = Memo(1 << 13, len)
"""Most texts come again, through `like` and `of`."""


def _parsed(text: str, where: Location, *, is_list: bool, argument: bool) -> tuple[Expression, ...]:
    found = _by_text.get((text, is_list, argument))
    if found is None:
        tree = parse_tree(text, where)
        items = tree.elts if is_list and isinstance(tree, ast.Tuple) else [tree]
        found = _by_text.put((text, is_list, argument), [from_tree(item, where, argument=argument) for item in items])
    return tuple(Expression(each.text, each.tree, each.names, where) for each in found)


def parse_tree(text: str, where: Location) -> ast.expr:
    text = " ".join(text.splitlines()).strip()
    if len(text) > MAX_LENGTH:
        raise where.error(f"an expression is longer than {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "nested too deeply")
        raise where.error(f"cannot read the expression `{text[:80]}`: {reason}; write Python arithmetic") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise where.error(f"an expression is nested more than {MAX_DEPTH} deep")
    return tree


def from_tree(tree: ast.expr, where: Location, *, argument: bool = False) -> Expression:
    text = ast.unparse(tree)
    functions = _FUNCTIONS | _ARGUMENT_FUNCTIONS if argument else _FUNCTIONS
    callees, sizes = set(), [node for node in ast.walk(tree) if _size_in(node)]
    of_sizes = {part for node in sizes for part in ast.walk(node)}
    for node in (node for node in ast.walk(tree) if node not in of_sizes):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in functions and not node.keywords:
            callees.add(node.func)
        elif not _is_allowed(node, argument):
            part = ast.unparse(node) or text
            raise where.error(
                f"`{part}` is not allowed in an expression; use arithmetic on dims and params, cdiv, min and max"
            )
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in callees | of_sizes}
    return Expression(text, tree, frozenset({*names, *map(ast.unparse, sizes)} - _CONSTANTS.keys()), where)


def _size_in(node: ast.AST) -> tuple[str, int] | None:
    """The tensor and the axis of `x.shape[1]`."""
    match node:
        case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int(axis))):
            return name, axis
        case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.UnaryOp(ast.USub(), ast.Constant(int(axis)))):
            return name, -axis
    return None


def given_or(key: str, otherwise: str, where: Location) -> Expression:
    """The value of that key if a call has it, and else this expression's."""
    fallback = parse_expression(otherwise, where)
    return replace(fallback, text=key, tree=ast.NamedExpr(ast.Name(key), fallback.tree))


def substituted(
    expression: Expression, words: Mapping[str, Expression], shapes: Mapping[str, Sequence[Expression]]
) -> Expression:
    """With these expressions for those names, and a tensor's own dim for each `x.shape[i]`. Its text stays."""
    names = set(expression.names)

    class Substitution(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if size := _size_in(node):
                if size[0] not in shapes:
                    raise expression.where.error(f"in `{expression.text}`: {unknown('tensor', size[0], shapes)}")
                if not -len(shapes[size[0]]) <= size[1] < len(shapes[size[0]]):
                    raise expression.where.error(
                        f"in `{expression.text}`: `{size[0]}` is stored with {len(shapes[size[0]])} dims"
                    )
                found = shapes[size[0]][size[1]]
            elif isinstance(node, ast.Name) and node.id in words:
                found = words[node.id]
            else:
                return self.generic_visit(node)
            names.difference_update([ast.unparse(node)])
            names.update(found.names)
            return found.tree

    if not any(name in words or ".shape" in name for name in names):
        return expression
    tree = Substitution().visit(copy.deepcopy(expression.tree))
    return replace(expression, tree=tree, names=frozenset(names))


def _is_allowed(node: ast.AST, argument: bool) -> bool:
    if isinstance(node, ast.Constant):
        return node.value is None or isinstance(node.value, int | float | str)
    if isinstance(node, ast.Attribute):
        return argument and isinstance(node.value, ast.Name) and not node.attr.startswith("_")
    if isinstance(node, ast.Subscript | ast.Slice):
        return argument and isinstance(getattr(node, "slice", node), ast.Slice)
    return isinstance(node, _PLAIN_NODES + _PLAIN_PARTS)


Evaluator = Callable[[Mapping[str, Any]], Any]


@functools.lru_cache(maxsize=1 << 14)
def _evaluator(node: ast.expr | None) -> Evaluator:
    """The tree is walked once, since a run works out millions of sizes."""
    match node:
        case ast.Constant(value=constant):
            return lambda values: constant
        case ast.Name(id=name):
            return lambda values: values[name] if name in values else _CONSTANTS[name]
        case ast.NamedExpr(target=ast.Name(id=name)):  # made only by `given_or`
            otherwise = _evaluator(node.value)
            return lambda values: values[name] if name in values else otherwise(values)
        case ast.BinOp():
            return _arithmetic(_BINARY[type(node.op)], _evaluator(node.left), _evaluator(node.right))
        case ast.UnaryOp():
            return _applied(_UNARY[type(node.op)], node.operand)
        case ast.BoolOp():
            return functools.partial(_first_that_is, isinstance(node.op, ast.Or), [*map(_evaluator, node.values)])
        case ast.Compare():
            tests = [_COMPARE[type(op)] for op in node.ops]
            return _applied(
                lambda *terms: all(map(operator.call, tests, terms, terms[1:])), node.left, *node.comparators
            )
        case ast.IfExp():
            test, body, orelse = map(_evaluator, (node.test, node.body, node.orelse))
            return lambda values: (body if test(values) else orelse)(values)
        case ast.Call(func=ast.Name(id=name)):
            return _applied(_FUNCTIONS.get(name) or _ARGUMENT_FUNCTIONS[name], *node.args)
        case ast.Tuple() | ast.List():
            return _applied(lambda *items: items, *node.elts)
        case ast.Attribute():
            return _applied(operator.attrgetter(node.attr), node.value)
        case ast.Subscript(slice=ast.Slice(lower=lower, upper=upper, step=step)):
            return _applied(lambda whole, *ends: whole[slice(*ends)], node.value, lower, upper, step)
    return lambda values: None


def _applied(function: Callable[..., Any], *nodes: ast.expr | None) -> Evaluator:
    operands = [*map(_evaluator, nodes)]
    return lambda values: function(*[operand(values) for operand in operands])


def _arithmetic(operation: Callable[[Any, Any], Any], left: Evaluator, right: Evaluator) -> Evaluator:
    def evaluate(values: Mapping[str, Any]) -> Any:
        a, b = left(values), right(values)
        if not isinstance(a, _NUMBERS) or not isinstance(b, _NUMBERS):
            raise TypeError("arithmetic needs numbers")
        result = operation(a, b)
        if isinstance(result, int) and result.bit_length() > MAX_BITS:
            raise OverflowError("the result is too large")
        return result

    return evaluate


def _first_that_is(truth: bool, operands: Sequence[Evaluator], values: Mapping[str, Any]) -> Any:
    """Or else the last."""
    for operand in operands:
        result = operand(values)
        if bool(result) == truth:
            break
    return result
