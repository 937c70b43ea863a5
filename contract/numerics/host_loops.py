"""Compiles a fused rule that has become hot into one loop for the host. NumPy makes a pass for every operation.

Only exactly rounded operations are compiled, so a loop gives NumPy's values. A function such as exp is left to NumPy,
between a loop that works out its argument and one that takes its result.
"""

import ctypes
import functools
import hashlib
import itertools
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

HOT_ELEMENTS = 1 << 19
"""NumPy takes about as long over these as a compile does."""
CALL_ELEMENTS = 1 << 10
"""And as long to start an operation as over these."""
FEWEST_OPERATIONS = 3

_BOOL, _FLOAT = np.dtype(bool), np.dtype(np.float64)
_TYPES = {_BOOL: "i1", _FLOAT: "double"}
_KINDS = {float: (_FLOAT, False), np.float64: (_FLOAT, False), np.bool_: (_BOOL, False)}
_DATA_OFFSET = object.__basicsize__
"""Of the pointer to an array's elements, in its object. Asking Python for it takes longer than a short loop does."""
_COMPARISONS = {
    "less": "olt", "less_equal": "ole", "greater": "ogt", "greater_equal": "oge", "equal": "oeq", "not_equal": "une",
}  # fmt: skip
_INTRINSICS = {"absolute": "fabs", "rint": "rint", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "sqrt": "sqrt"}
_LEFT_TO_NUMPY = ("exp", "exp2", "expm1", "log", "log1p", "tanh")


def _choice(comparison: str, tested: str) -> str:
    """The first operand, if it wins the comparison or if the tested one is NaN."""
    return (
        f"{{r}}.a = fcmp {comparison} double {{0}}, {{1}}\n{{r}}.b = fcmp uno double {tested}, 0.0\n"
        "{r}.c = or i1 {r}.a, {r}.b\n{r} = select i1 {r}.c, double {0}, double {1}"
    )


_ON_FLOATS = {
    **{name: f"{{r}} = fcmp {code} double {{0}}, {{1}}" for name, code in _COMPARISONS.items()},
    **{name: f"{{r}} = call double @llvm.{code}.f64(double {{0}})" for name, code in _INTRINSICS.items()},
    "add": "{r} = fadd double {0}, {1}",
    "subtract": "{r} = fsub double {0}, {1}",
    "multiply": "{r} = fmul double {0}, {1}",
    "divide": "{r} = fdiv double {0}, {1}",
    "negative": "{r} = fneg double {0}",
    "isnan": "{r} = fcmp uno double {0}, 0.0",
    "maximum": _choice("ogt", "{0}"),
    "minimum": _choice("olt", "{0}"),
    "fmax": _choice("ogt", "{1}"),
    "fmin": _choice("olt", "{1}"),
    "binade": "{r}.a = bitcast double {0} to i64\n{r}.b = and i64 {r}.a, u0x7FF0000000000000\n"
    "{r} = bitcast i64 {r}.b to double",
    "exponent": "{r}.a = bitcast double {0} to i64\n{r}.b = lshr i64 {r}.a, 52\n{r}.c = trunc i64 {r}.b to i32\n"
    "{r}.d = sub i32 {r}.c, 1023\n{r} = sitofp i32 {r}.d to double",
    "signbit": "{r}.a = bitcast double {0} to i64\n{r} = icmp slt i64 {r}.a, 0",
}
_ON_BOOLS = {
    "bitwise_and": "{r} = and i1 {0}, {1}",
    "bitwise_or": "{r} = or i1 {0}, {1}",
    "invert": "{r} = xor i1 {0}, true",
}

_FUNCTION = """
{declarations}
define void @loop(i64 %size, {objects}) {{
{unwrapping}
  call void @elements(i64 %size, {parameters})
  ret void
}}
define internal void @elements(i64 %size, {parameters}) noinline {{
entry:
  br label %body
body:
  %i = phi i64 [0, %entry], [%next, %body]
{body}
  %next = add nuw nsw i64 %i, 1
  %more = icmp slt i64 %next, %size
  br i1 %more, label %body, label %exit
exit:
  ret void
}}
"""

_UNWRAPPING = "{name}.at = getelementptr i8, ptr {name}.object, i64 {offset}\n{name} = load ptr, ptr {name}.at"

Kinds = tuple[Any, ...]
"""For each argument, its dtype and whether it is an array; or None if it is no number."""
Cache = Callable[[str, Callable[[], bytes]], bytes]
Tracer = Callable[[Sequence[Any]], tuple[list[str], list[Any], bool]]
_library_numbers = itertools.count()
_cache: Cache | None = None


class _NotCompiled(Exception):
    pass


class _Loop:
    """Works out these symbols of a traced rule. It takes the rule's arguments, and then the `given` symbols."""

    def __init__(self, kinds: Kinds, given: Sequence[Any], results: Sequence[Any]) -> None:
        kinds = (*kinds, *[(_FLOAT, True)] * len(given))
        self._library = _compiler().load(_Writer(kinds, given).function(results))  # the code is unloaded with it
        types = [ctypes.py_object if is_array else ctypes.c_double for _, is_array in kinds]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *types, *[ctypes.py_object] * len(results))
        self._function, self._dtypes = signature(self._library["loop"]), [result.dtype for result in results]

    def __call__(self, operands: Sequence[Any], shape: tuple[int, ...]) -> list[np.ndarray]:
        results = [np.empty(shape, dtype) for dtype in self._dtypes]
        self._function(results[0].size, *operands, *results)
        return results


class _CompiledRule(NamedTuple):
    arrays: frozenset[int]
    """The places of those among the arguments."""
    functions: list[tuple[_Loop, np.ufunc]]
    last: _Loop
    is_tuple: bool


def keep_code_in(cache: Cache) -> None:
    """It gives what it has under a key, or else makes and keeps it."""
    global _cache
    _cache = cache


class HostLoops:
    """Those of one rule."""

    def __init__(self, trace: Tracer) -> None:
        self._trace = trace
        self._work: Counter[Kinds] = Counter()
        self._loops: dict[Kinds, _CompiledRule | None] = {}

    def run(self, args: Sequence[Any]) -> Any:
        """What the rule returns, or None if NumPy is to work that out."""
        kinds = tuple([(arg.dtype, arg.ndim > 0) if type(arg) is np.ndarray else _KINDS.get(type(arg)) for arg in args])
        loop = self._loops.get(kinds) or self._compiled_if_hot(kinds, args)
        if loop is None:
            return None
        shapes = {args[slot].shape for slot in loop.arrays}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast(*[args[slot] for slot in loop.arrays]).shape
        if 0 in shape:
            return None
        operands = [_dense(arg, shape) if slot in loop.arrays else float(arg) for slot, arg in enumerate(args)]
        for before, function in loop.functions:
            (values,) = before(operands, shape)
            with np.errstate(all="ignore"):
                operands.append(function(values, out=values))
        results = loop.last(operands, shape)
        return tuple(results) if loop.is_tuple else results[0]

    def _compiled_if_hot(self, kinds: Kinds, args: Sequence[Any]) -> _CompiledRule | None:
        if kinds not in self._loops:
            self._work[kinds] += CALL_ELEMENTS + max([getattr(arg, "size", 0) for arg in args])
            if self._work[kinds] >= HOT_ELEMENTS:
                self._loops[kinds] = _compiled(self._trace, kinds)
        return self._loops.get(kinds)


def _dense(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape and array.flags.c_contiguous and array.flags.aligned:
        return array
    copy = np.empty(shape, array.dtype)
    copy[...] = array
    return copy


def _compiled(trace: Tracer, kinds: Kinds) -> _CompiledRule | None:
    if not all(kind and kind[0] in _TYPES for kind in kinds) or not any(is_array for _, is_array in kinds):
        return None
    lines, results, is_tuple = trace([dtype for dtype, _ in kinds])
    if len(lines) - len(kinds) < FEWEST_OPERATIONS:
        return None
    calls: dict[str, Any] = {}
    _find_calls(results, calls, set())
    given = list(calls.values())
    try:
        functions = [
            (_Loop(kinds, given[:at], call.operands), getattr(np, call.operation)) for at, call in enumerate(given)
        ]
        last = _Loop(kinds, given, results)
    except _NotCompiled:
        return None
    arrays = frozenset(slot for slot, (_, is_array) in enumerate(kinds) if is_array)
    return _CompiledRule(arrays, functions, last, is_tuple)


def _find_calls(symbols: Sequence[Any], calls: dict[str, Any], seen: set[str]) -> None:
    """Of the functions that are left to NumPy, each after those that its argument needs."""
    for symbol in symbols:
        if hasattr(symbol, "operation") and symbol.name not in seen:
            seen.add(symbol.name)
            _find_calls(symbol.operands, calls, seen)
            if symbol.operation in _LEFT_TO_NUMPY and symbol.dtype == symbol.operands[0].dtype == _FLOAT:
                calls[symbol.name] = symbol


class _Writer:
    """Writes the LLVM IR of a traced rule."""

    def __init__(self, kinds: Kinds, given: Sequence[Any]) -> None:
        self._kinds, self._lines, self._written = kinds, list[str](), set[str]()
        self._slots = {symbol.name: slot for slot, symbol in enumerate(given, len(kinds) - len(given))}

    def function(self, results: Sequence[Any]) -> str:
        parameters = [f"{'ptr' if is_array else 'double'} %in{slot}" for slot, (_, is_array) in enumerate(self._kinds)]
        for slot, result in enumerate(results):
            value, stored = self._value(result, result.dtype), "double"
            if result.dtype == _BOOL:
                self._lines.append(f"%byte{slot} = zext i1 {value} to i8")
                value, stored = f"%byte{slot}", "i8"
            self._lines.append(f"%to{slot} = getelementptr {stored}, ptr %out{slot}, i64 %i")
            self._lines.append(f"store {stored} {value}, ptr %to{slot}")
            parameters.append(f"ptr noalias %out{slot}")
        arrays = [each.split()[-1] for each in parameters if each.startswith("ptr")]
        objects = [f"ptr {each.split()[-1]}.object" if each.startswith("ptr") else each for each in parameters]
        unwrapping = [_UNWRAPPING.format(name=name, offset=_DATA_OFFSET) for name in arrays]
        declarations = "\n".join(f"declare double @llvm.{name}.f64(double)" for name in _INTRINSICS.values())
        return _FUNCTION.format(
            declarations=declarations,
            objects=", ".join(objects),
            unwrapping="\n".join(unwrapping),
            parameters=", ".join(parameters),
            body="\n".join(self._lines),
        )

    def _value(self, operand: Any, dtype: np.dtype) -> str:
        """Of a symbol or a constant, which must have this type."""
        if dtype == _FLOAT and isinstance(operand, int | float):
            return f"0x{struct.pack('>d', operand).hex()}"
        if dtype not in _TYPES or not hasattr(operand, "operation") or operand.dtype != dtype:
            raise _NotCompiled
        if operand.name not in self._written:
            self._written.add(operand.name)
            self._lines.append(self._definition(operand, f"%{operand.name}"))
        return f"%{operand.name}"

    def _definition(self, symbol: Any, name: str) -> str:
        operation, operands = symbol.operation, symbol.operands
        if operation == "argument" or symbol.name in self._slots:
            return self._argument(operands[0] if operation == "argument" else self._slots[symbol.name], name)
        if operation == "where":
            first, second = (f"{_TYPES[symbol.dtype]} {self._value(each, symbol.dtype)}" for each in operands[1:])
            return f"{name} = select i1 {self._value(operands[0], _BOOL)}, {first}, {second}"
        for table, dtype in ((_ON_FLOATS, _FLOAT), (_ON_BOOLS, _BOOL)):
            if operation in table:
                return table[operation].format(*[self._value(each, dtype) for each in operands], r=name)
        raise _NotCompiled

    def _argument(self, slot: int, name: str) -> str:
        dtype, is_array = self._kinds[slot]
        if not is_array:
            return f"{name} = " + (f"fcmp une double %in{slot}, 0.0" if dtype == _BOOL else f"freeze double %in{slot}")
        stored = "i8" if dtype == _BOOL else "double"
        load = f"{name}.a = getelementptr {stored}, ptr %in{slot}, i64 %i\n"
        if dtype == _FLOAT:
            return f"{load}{name} = load double, ptr {name}.a"
        return f"{load}{name}.b = load i8, ptr {name}.a\n{name} = icmp ne i8 {name}.b, 0"


class _LoopCompiler:
    def __init__(self) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system
            features = ""
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        target = llvm.Target.from_triple(triple)
        self._machine = target.create_target_machine(cpu, features, reloc="pic", codemodel="small", jit=True)
        # The older linker maps code and constants apart, and aborts if a large mapping has come between them.
        self._llvm, self._linker = llvm, llvm.create_lljit_compiler(self._machine, use_jit_link=True)
        self._identity = repr((llvm.llvm_version_info, triple, cpu, features))

    def load(self, text: str) -> Any:
        key = hashlib.sha256((self._identity + text).encode()).hexdigest()
        code = _cache(key, lambda: self._object_code(text)) if _cache else self._object_code(text)
        library = self._llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("loop")
        return library.link(self._linker, f"rule{next(_library_numbers)}")

    def _object_code(self, text: str) -> bytes:
        llvm, machine = self._llvm, self._machine
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            tuning = llvm.create_pipeline_tuning_options(speed_level=2)
            tuning.loop_unrolling = tuning.loop_interleaving = False
            builder = llvm.create_pass_builder(machine, tuning)
            builder.getModulePassManager().run(module, builder)
            return bytes(machine.emit_object(module))


_compiler = functools.cache(_LoopCompiler)
