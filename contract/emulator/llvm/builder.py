"""Writes LLVM IR as text, which is several times faster than building llvmlite's objects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from .values import PTR, S64, Type, Value

_INLINE_LIMIT = 16  # IR instructions; longer sequences become functions, to keep compilation short


@dataclass(frozen=True)
class Routine:
    """A function that is compiled on its own, once, and called from any kernel."""

    name: str
    define: Callable[["Unit"], None] = field(compare=False)


class Unit:
    """One LLVM module."""

    def __init__(self) -> None:
        self.functions: dict[str, Builder] = {}
        self.declarations: dict[str, str] = {}
        self.imports: dict[str, Routine] = {}
        self.inlined: set[str] = set()

    def function(self, name: str, result: Type | None, parameters: Sequence[Type], *, exported: bool) -> "Builder":
        self.functions[name] = Builder(self, name, result, parameters, exported)
        return self.functions[name]

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        unlikely = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        return "\n".join([*declared, *map(str, self.functions.values()), unlikely])


class Builder:
    """One function. Code goes to the end of the current block."""

    def __init__(self, unit: Unit, name: str, result: Type | None, parameters: Sequence[Type], exported: bool) -> None:
        self.unit, self.name, self.result, self.exported = unit, name, result, exported
        self.parameters = [Value(self, type, f"%a{index}") for index, type in enumerate(parameters)]
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self.is_open = True
        self._names = 0

    def __str__(self) -> str:
        linkage = "" if self.exported else "internal "
        result = self.result.text if self.result else "void"
        header = f'define {linkage}{result} @"{self.name}"({", ".join(map(str, self.parameters))}) nounwind {{'
        return "\n".join([header, "entry:", *self.prologue, *self.lines, "}"])

    def constant(self, type: Type, number: float) -> Value:
        return Value(self, type, type.literal(number))

    def emit(self, type: Type, text: str) -> Value:
        self._names += 1
        name = f"%v{self._names}"
        self.lines.append(f"{name} = {text}")
        return Value(self, type, name)

    # Memory

    def variable(self, type: Type, count: int = 1) -> Value:
        self._names += 1
        self.prologue.append(f"%v{self._names} = alloca [{count} x {type.text}], align 32")
        return Value(self, PTR, f"%v{self._names}")

    def offset(self, base: Value, offset: Value | int) -> Value:
        pointer = base.to(PTR)
        if isinstance(offset, int):
            return self.emit(PTR, f"getelementptr i8, {pointer}, i64 {offset}") if offset else pointer
        return self.emit(PTR, f"getelementptr i8, {pointer}, {offset}")

    def load(self, type: Type, base: Value, offset: Value | int = 0, *, volatile: bool = False) -> Value:
        return self.emit(type, f"load {'volatile ' * volatile}{type.text}, {self.offset(base, offset)}, align 1")

    def store(self, value: Value, base: Value, offset: Value | int = 0, *, volatile: bool = False) -> None:
        self.lines.append(f"store {'volatile ' * volatile}{value}, {self.offset(base, offset)}, align 1")

    # Calls

    def call(self, callee: str | Routine | Value, result: Type | None, *arguments: Value) -> Value:
        """Calls a name, a routine or an address. A function without a result gives 0."""
        returns = result.text if result else "void"
        if isinstance(callee, Routine):
            self.unit.imports[callee.name] = callee
            callee = callee.name
        if isinstance(callee, str):
            target = f'@"{callee}"'
            if callee not in self.unit.declarations:
                parameters = ", ".join(argument.type.text for argument in arguments)
                self.unit.declarations[callee] = f"declare {returns} {target}({parameters}) nounwind"
        else:
            target = callee.to(PTR).name
        text = f"call {returns} {target}({', '.join(map(str, arguments))})"
        if result:
            return self.emit(result, text)
        self.lines.append(text)
        return self.constant(S64, 0)

    def shared_code(self, name: str, formula: Callable[..., Value], *arguments: Value) -> Value:
        """Applies a formula of its arguments alone: in place if it is short, else through one function of that name."""
        unit = self.unit
        if name not in unit.functions and name not in unit.inlined:
            helper = unit.function(name, None, [argument.type for argument in arguments], exported=False)
            result = formula(*helper.parameters)
            helper.result = result.type
            helper.ret(result)
            if sum("bitcast" not in line for line in helper.lines) <= _INLINE_LIMIT:
                del unit.functions[name]
                unit.inlined.add(name)
        if name in unit.inlined:
            return formula(*arguments)
        return self.call(name, unit.functions[name].result, *arguments)

    # Control flow

    def label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    def begin(self, label: str) -> None:
        """Starts a block, falling into it from the current one."""
        self.jump(label)
        self.lines.append(f"{label}:")
        self.block, self.is_open = label, True

    def terminate(self, text: str) -> None:
        if self.is_open:
            self.lines.append(text)
            self.is_open = False

    def jump(self, label: str) -> None:
        self.terminate(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str, *, unlikely: bool = False) -> None:
        self.terminate(f"br {condition}, label %{if_true}, label %{if_false}{', !prof !0' * unlikely}")

    def switch(self, index: Value, labels: Sequence[str], default: str) -> None:
        cases = " ".join(f"{index.like(number)}, label %{label}" for number, label in enumerate(labels))
        self.terminate(f"switch {index}, label %{default} [{cases}]")

    def ret(self, value: Value | None = None) -> None:
        self.terminate("ret void" if value is None else f"ret {value}")

    def merge(self, *incoming: tuple[Value, str]) -> Value:
        type = incoming[0][0].type
        return self.emit(
            type, f"phi {type.text} " + ", ".join(f"[{value.name}, %{block}]" for value, block in incoming)
        )

    @contextmanager
    def when(self, condition: Value, *, unlikely: bool = False) -> Iterator[None]:
        taken, after = self.label(), self.label()
        self.branch(condition, taken, after, unlikely=unlikely)
        self.begin(taken)
        yield
        self.begin(after)

    def unless(self, exception: Value, usual: Value, otherwise: Callable[[], Value]) -> Value:
        """The usual value, except in a rare case, whose code is kept out of the way."""
        before = self.block
        with self.when(exception, unlikely=True):
            rare = otherwise(), self.block
        return self.merge((usual, before), rare)

    @contextmanager
    def repeat(self, count: Value | int) -> Iterator[Value]:
        """Runs the body for 0, 1, ... count - 1, and at least once."""
        counter, body, after = self.variable(S64), self.label(), self.label()
        self.store(self.constant(S64, 0), counter)
        self.begin(body)
        index = self.load(S64, counter)
        yield index
        self.store(index + 1, counter)
        self.branch(index + 1 < count, body, after)
        self.begin(after)
