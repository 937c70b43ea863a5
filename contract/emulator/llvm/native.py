"""Compiles a small subset of Python to LLVM IR, so that the scheduler and the checks read as ordinary code.

Every value is a signed 64-bit integer: an int, a bool, or the address of a record or array (see `structs`).
The statements are assignment, `if`, `while`, `for` over a `range` or `each_bit`, `break`, `continue` and `return`.
Arithmetic wraps, shift counts are taken modulo 64, and `//` and `%` are for positive numbers.
"""

import ast
import ctypes
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, get_origin, get_type_hints

from .ir import BOOL, PTR, S32, S64, U8, Builder, Routine, Type, Unit, Value
from .structs import Pointer, element_of, fields, size_of

F = TypeVar("F", bound=Callable[..., Any])

UNROLLED_BITS = 32
_OPERATORS: dict[type, Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.truediv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda value, count: value << (count & 63),
    ast.RShift: lambda value, count: value >> (count & 63),
    ast.Eq: Value.eq,
    ast.NotEq: Value.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PRIMITIVES: dict[Callable[..., Any], Callable[..., Value]] = {min: Value.min, max: Value.max}
_SEPARATE: set[Callable[..., Any]] = set()
_INLINED: set[Callable[..., Any]] = set()


def primitive(emit: Callable[..., Value]) -> Callable[[F], F]:
    """Declares a function whose native code is whatever `emit` writes."""

    def register(declaration: F) -> F:
        _PRIMITIVES[declaration] = emit
        return declaration

    return register


def inline(function: F) -> F:
    """For a function that the constants of its caller make much shorter."""
    _INLINED.add(function)
    return function


def separate(function: F) -> F:
    """For a long function with many callers. It is compiled once, for each `size` that is a constant of its callers."""
    _SEPARATE.add(function)
    return function


def routine(function: Callable[..., Any], **constants: int) -> Routine:
    """A Python function, with all that it calls, as native code. The constants stand for its last arguments."""
    name = "_".join([function.__name__, *map(str, constants.values())])
    return Routine(name, lambda unit: _Compiler(unit, function, name, constants).compile())


class _Typed(NamedTuple):
    value: Value
    kind: Any = int


class _Place(NamedTuple):
    pointer: Value
    kind: Any
    stored: Type = S64


class _Compiler:
    def __init__(
        self,
        unit: Unit,
        function: Callable[..., Any],
        exported_as: str = "",
        constants: Mapping[str, int] | None = None,
    ) -> None:
        self.function, self.constants = function, constants or {}
        self.hints = get_type_hints(function)
        self.names = [name for name in inspect.signature(function).parameters if name not in self.constants]
        name = exported_as or function.__name__
        self.code: Builder = unit.function(name, S64, [S64] * len(self.names), exported=bool(exported_as))
        self.code.is_inlined = function in _INLINED
        self.locals: dict[str, _Place] = {}
        self.loops: list[tuple[str, str]] = []  # where `continue` and `break` go

    def compile(self) -> None:
        for name, value in zip(self.names, self.code.parameters, strict=True):
            self.assign(ast.Name(name), _Typed(value, self.hints[name]))
        for name, number in self.constants.items():
            self.assign(ast.Name(name), _Typed(self.code.constant(S64, number)))
        (definition,) = ast.parse(inspect.getsource(self.function)).body
        assert isinstance(definition, ast.FunctionDef)
        self.statements(definition.body)
        self.code.ret(self.code.constant(S64, 0))

    def statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AugAssign(target, operation, value):
                self.assign(target, self.evaluate(ast.BinOp(target, operation, value)))
            case ast.Return(value):
                code.ret(self.evaluate(value or ast.Constant(0)).value)
            case ast.If(test, body, otherwise):
                after = code.label()
                with code.when(self.evaluate(test).value.ne(0)):
                    self.statements(body)
                    code.jump(after)
                self.statements(otherwise)
                code.begin(after)
            case ast.While(test, body, []):
                self.loop(lambda: self.evaluate(test).value.ne(0), body, lambda: None)
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []) if len(bounds) <= 2:
                start, stop = [self.evaluate(bound) for bound in [ast.Constant(0), *bounds]][-2:]
                self.assign(target, start)
                advance = ast.BinOp(target, ast.Add(), ast.Constant(1))
                self.loop(
                    lambda: self.evaluate(target).value < stop.value,
                    body,
                    lambda: self.assign(target, self.evaluate(advance)),
                )
            case ast.For(target, ast.Call(ast.Name("each_bit"), [mask]), body, []):
                self.for_each_bit(target, self.evaluate(mask).value, body)
            case ast.Continue() | ast.Break():
                code.jump(self.loops[-1][isinstance(node, ast.Break)])
            case _:
                raise SyntaxError(f"not native: {ast.unparse(node)}")

    def loop(self, test: Callable[[], Value], body: list[ast.stmt], advance: Callable[[], None]) -> None:
        code = self.code
        top, following, after = code.label(), code.label(), code.label()
        code.begin(top)
        with code.when(test()):
            self.loops.append((following, after))
            self.statements(body)
            self.loops.pop()
            code.begin(following)
            advance()
            code.jump(top)
        code.begin(after)

    def for_each_bit(self, target: ast.expr, mask: Value, body: list[ast.stmt]) -> None:
        code = self.code
        left, after = code.variable(S64), code.label()
        with code.when(mask.eq((1 << UNROLLED_BITS) - 1)):
            for bit in range(UNROLLED_BITS):
                self.assign(target, _Typed(mask.like(bit)))
                self.loops.append((following := code.label(), after))
                self.statements(body)
                self.loops.pop()
                code.begin(following)
            code.jump(after)
        code.store(mask, left)

        def take_bit() -> Value:
            bits = code.load(S64, left)
            self.assign(target, _Typed(bits.count_zeros("trailing")))
            code.store(bits & bits - 1, left)
            return bits.ne(0)

        self.loop(take_bit, body, lambda: None)
        code.begin(after)

    def assign(self, target: ast.expr, result: _Typed) -> None:
        if isinstance(target, ast.Name) and target.id not in self.locals:
            self.locals[target.id] = _Place(self.code.variable(S64), result.kind)
        place = self.place(target)
        self.code.store(result.value.to(place.stored), place.pointer)

    def place(self, node: ast.expr) -> _Place:
        match node:
            case ast.Name(name):
                return self.locals[name]
            case ast.Attribute(owner, name):
                record = self.evaluate(owner)
                offset, kind = fields(record.kind)[name]
                return _Place(self.code.offset(record.value, offset), kind)
            case ast.Subscript(owner, index):
                array = self.evaluate(owner)
                kind, size = element_of(array.kind)
                pointer = self.code.offset(array.value, self.evaluate(index).value * size)
                return _Place(pointer, kind, Type("u", 8 * size))
        raise SyntaxError(f"not native: {ast.unparse(node)}")

    def evaluate(self, node: ast.expr) -> _Typed:
        code = self.code
        match node:
            case ast.Constant(int(number)):
                return _Typed(code.constant(S64, number))
            case ast.Name(name) if name not in self.locals:
                return _Typed(code.constant(S64, self.outside(node)))
            case ast.Attribute(owner, "address"):
                return _Typed(self.evaluate(owner).value)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                place = self.place(node)
                if isinstance(node, ast.Subscript) and place.kind is not int:  # records lie in the array itself
                    return _Typed(place.pointer.to(S64), place.kind)
                return _Typed(code.load(place.stored, place.pointer).to(S64), place.kind)
            case ast.Compare(left, [ast.In()], [ast.Tuple(options)]):
                return self.evaluate(ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [item]) for item in options]))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return _Typed(
                    _OPERATORS[type(operation)](self.evaluate(left).value, self.evaluate(right).value).to(S64)
                )
            case ast.UnaryOp(unary, operand):
                value = self.evaluate(operand).value
                return _Typed(
                    value.eq(0).to(S64)
                    if isinstance(unary, ast.Not)
                    else ~value
                    if isinstance(unary, ast.Invert)
                    else -value
                )
            case ast.BoolOp(logic, [first, *rest]):
                others = rest[0] if len(rest) == 1 else ast.BoolOp(logic, rest)
                if isinstance(logic, ast.And):
                    return self.choose(first, others, ast.Constant(0))
                return self.choose(first, ast.Constant(1), others)
            case ast.IfExp(test, if_true, if_false):
                return self.choose(test, if_true, if_false)
            case ast.Call(callee, arguments, []):
                return self.call(self.outside(callee), arguments)
        raise SyntaxError(f"not native: {ast.unparse(node)}")

    def choose(self, test: ast.expr, if_true: ast.expr, if_false: ast.expr) -> _Typed:
        code = self.code
        result, after = code.variable(S64), code.label()
        with code.when(self.evaluate(test).value.ne(0)):
            code.store(self.evaluate(if_true).value, result)
            code.jump(after)
        other = self.evaluate(if_false)
        code.store(other.value, result)
        code.begin(after)
        return _Typed(code.load(S64, result), other.kind)

    def outside(self, node: ast.expr) -> Any:
        """A constant, class or function of the module."""
        if isinstance(node, ast.Subscript):
            return self.outside(node.value)[self.outside(node.slice)]
        assert isinstance(node, ast.Name)
        return (self.function.__builtins__ | self.function.__globals__)[node.id]  # type: ignore[attr-defined]

    def call(self, callee: Any, nodes: list[ast.expr]) -> _Typed:
        if callee is size_of:
            return _Typed(self.code.constant(S64, size_of(self.outside(nodes[0]))))
        arguments = [self.evaluate(node).value for node in nodes]
        if callee in _PRIMITIVES:
            return _Typed(_PRIMITIVES[callee](*arguments))
        if not inspect.isfunction(callee):
            assert issubclass(get_origin(callee) or callee, Pointer)
            return _Typed(arguments[0], callee)
        returned = get_type_hints(callee)["return"]
        if callee in _SEPARATE:
            constants = {}
            if list(inspect.signature(callee).parameters)[-1] == "size":
                last = nodes[-1]
                constants["size"] = self.constants[last.id] if isinstance(last, ast.Name) else ast.literal_eval(last)
                arguments.pop()
            return _Typed(self.code.call(routine(callee, **constants), S64, *arguments), returned)
        if callee.__name__ not in self.code.unit.functions:
            _Compiler(self.code.unit, callee).compile()
        return _Typed(self.code.call(callee.__name__, S64, *arguments), returned)


# What native functions may call besides each other. Each body says in Python what the emitted code does.


def _libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None)
    library.calloc.restype = ctypes.c_void_p
    return library


def _no(value: Value) -> Value:
    return value.code.constant(BOOL, 0)


@primitive(lambda bits: bits.count_zeros("trailing"))
def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1 if bits else 64


def each_bit(mask: int) -> Iterator[int]:
    """Only in a `for`, with a short body. For a whole word it is unrolled, and then takes a third of the time."""
    return (bit for bit in range(64) if mask >> bit & 1)


@primitive(lambda bits: bits.intrinsic("ctpop"))
def count_bits(bits: int) -> int:
    return bits.bit_count()


@primitive(lambda word: word.to(S32).to(S64))
def signed_word(word: int) -> int:
    return ctypes.c_int32(word).value


@primitive(lambda size: size.code.call("calloc", PTR, size, size.like(1)).to(S64))
def allocate(size: int) -> int:
    """Zeroed memory, or 0 if there is none."""
    return _libc().calloc(ctypes.c_size_t(size), ctypes.c_size_t(1)) or 0


@primitive(lambda size: size.code.call("malloc", PTR, size).to(S64))
def allocate_unset(size: int) -> int:
    return allocate(size)


@primitive(lambda start: start.code.call("free", None, start.to(PTR)))
def release(start: int) -> None:
    _libc().free(ctypes.c_void_p(start))


@primitive(lambda to, byte, size: to.code.call("llvm.memset.p0.i64", None, to.to(PTR), byte.to(U8), size, _no(to)))
def fill(to: int, byte: int, size: int) -> None:
    ctypes.memset(to, byte, size)


@primitive(
    lambda to, source, size: to.code.call("llvm.memmove.p0.p0.i64", None, to.to(PTR), source.to(PTR), size, _no(to))
)
def copy(to: int, source: int, size: int) -> None:
    ctypes.memmove(to, source, size)


@primitive(lambda function, *arguments: function.code.call(function, S64, *arguments))
def call(function: int, *arguments: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))(function)(*arguments))
