"""Elementwise rules, written once in NumPy and run on the device as one kernel each.

CuPy compiles a kernel for every ufunc, dtype and stride pattern that it meets, and makes a pass over memory for
each. A `@fused` rule is instead traced into one small kernel that takes any strides, and scalars for any argument.
Tracing calls the rule on symbols, each of which writes a line of CUDA. host_loops.py makes the host's code of them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .arrays import Array, Shape, module_of, on_device, require_room
from .host_loops import HostLoops

C_TYPES = {
    "bool": "bool",
    "float64": "double",
    "int8": "signed char",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
}

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>",
}  # fmt: skip

# Any other ufunc has the same name in CUDA.
_SPELLINGS = {name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()} | {
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "logical_not": "!{0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "sign": "{0} > 0 ? 1.0 : {0} < 0 ? -1.0 : {0}",
    "arctan": "atan({0})",
}


class Table:
    """The float64 value of each code. In a rule, `table[codes]` looks them up."""

    def __init__(self, values: Array) -> None:
        self.values = np.ascontiguousarray(values, np.float64)
        self._on_device: Array = None

    def __getitem__(self, codes: Array) -> Array:
        return self.values.take(codes)

    def on(self, xp: Any) -> Array:
        if self._on_device is None:
            self._on_device = xp.asarray(self.values)
        return self._on_device


class Symbol(NDArrayOperatorsMixin):
    """One variable of the kernel being written."""

    def __init__(self, lines: list[str], dtype: Any, expression: str, operation: str, *operands: Any) -> None:
        self.lines, self.dtype, self.name = lines, np.dtype(dtype), f"v{len(lines)}"
        self.operation, self.operands = operation, operands
        lines.append(f"const {C_TYPES[self.dtype.name]} {self.name} = {expression};")

    def __bool__(self) -> bool:
        raise TypeError("a fused rule cannot branch on its arguments")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> "Symbol":
        if method != "__call__" or kwargs:
            return NotImplemented
        name = "logical_not" if ufunc is np.invert and self.dtype == bool else ufunc.__name__
        call = f"{name}({', '.join(f'{{{i}}}' for i in range(len(args)))})"
        return self.apply(ufunc, _SPELLINGS.get(name, call), args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Symbol":
        return self.apply(np.where, "{0} ? {1} : {2}", args) if function is np.where else NotImplemented

    def apply(self, function: Callable[..., Array], spelling: str, args: Sequence[Any]) -> "Symbol":
        samples = [np.ones(1, arg.dtype) if isinstance(arg, Symbol) else arg for arg in args]
        with np.errstate(all="ignore"):
            dtype = function(*samples).dtype
        return Symbol(self.lines, dtype, spelling.format(*map(_spell, args)), function.__name__, *args)


class _TableSymbol:
    def __init__(self, slot: int) -> None:
        self.slot = slot

    def __getitem__(self, codes: Symbol) -> Symbol:
        expression = f"((const double*)call.operands[{self.slot}].data)[{codes.name}]"
        return Symbol(codes.lines, np.float64, expression, "look up", codes)


def _spell(arg: Any) -> str:
    if isinstance(arg, Symbol):
        return arg.name
    if isinstance(arg, float):
        return f"__longlong_as_double({np.float64(arg).view(np.uint64):#x}ull)"
    return f"({int(arg)})"


def primitive(spelling: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Lets rules call a host function that is not a ufunc, by giving its CUDA spelling."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        @functools.wraps(function)
        def call(arg: Any) -> Any:
            return arg.apply(function, spelling, [arg]) if isinstance(arg, Symbol) else function(arg)

        return call

    return decorate


def trace(rule: Callable[..., Any], kinds: Sequence[Any]) -> tuple[list[str], list[Symbol], bool]:
    """The statements of a rule whose arguments have these dtypes, its results, and whether they are a tuple."""
    lines: list[str] = []
    args = [
        _TableSymbol(slot)
        if kind is Table
        else Symbol(lines, kind, f"load<{C_TYPES[kind.name]}>(call.operands[{slot}], offset[{slot}])", "argument", slot)
        for slot, kind in enumerate(kinds)
    ]
    results = rule(*args)
    is_tuple = isinstance(results, tuple)
    return lines, list(results) if is_tuple else [results], is_tuple


MAX_AXES = 6
BLOCK, MOST_BLOCKS = 256, 1 << 14
HOST_CHUNK = 1 << 15  # elements; arrays up to two chunks of float64 are not split
# Separate multiplies and adds round as they do on the host, and --minimal nearly halves the compile time.
_OPTIONS = ("--fmad=false", "--minimal")

_KERNEL = """
struct Operand {{ char* data; double scalar; long long strides[{axes}]; }};
struct Call {{ long long size, axes, shape[{axes}]; Operand operands[{count}]; }};

template <typename T> __device__ T load(const Operand& a, long long offset) {{
  return a.data ? *(const T*)(a.data + offset) : (T)a.scalar;
}}
__device__ double widen_float(unsigned bits) {{
  double value;  // a plain cast would flush subnormals, because CuPy compiles with -ftz=true
  asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(__uint_as_float(bits)));
  return value;
}}

__device__ __forceinline__ void apply(const Call& call, unsigned i) {{
  long long offset[{count}] = {{}};
  unsigned rest = i;
#pragma unroll
  for (int axis = 0; axis < {axes}; ++axis) {{  // innermost first
    if (axis >= call.axes) break;
    const unsigned outer = axis + 1 < call.axes ? rest / (unsigned)call.shape[axis] : 0;
    const unsigned position = rest - outer * (unsigned)call.shape[axis];
#pragma unroll
    for (int a = 0; a < {count}; ++a) offset[a] += position * call.operands[a].strides[axis];
    rest = outer;
  }}
  {body}
}}

// A block for every 256 elements would spend longer being started than at work.
extern "C" __global__ void {name}(const Call call) {{
#pragma unroll 1
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < call.size; i += gridDim.x * blockDim.x) apply(call, i);
}}
"""

_COUNT = """
extern "C" __global__ void count_true(const bool* mask, long long size, unsigned long long* total) {
  unsigned found = 0;
  const long long first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  const long long wide = (unsigned long long)mask % 16 ? 0 : size / 16;  // a byte at a time is several times slower
  for (long long i = first; i < wide; i += threads) {
    const uint4 bytes = ((const uint4*)mask)[i];
    found += __popc(bytes.x) + __popc(bytes.y) + __popc(bytes.z) + __popc(bytes.w);
  }
  for (long long i = wide * 16 + first; i < size; i += threads) found += mask[i];
  for (int lanes = 16; lanes; lanes /= 2) found += __shfl_down_sync(~0u, found, lanes);
  if (found && threadIdx.x % 32 == 0) atomicAdd(total, (unsigned long long)found);
}
"""


def fused(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a branch-free rule over arrays, scalars and Tables, which returns an array or a tuple of them."""
    loops = HostLoops(functools.partial(trace, rule))

    @functools.wraps(rule)
    def run(*args: Any) -> Any:
        if (results := loops.run(args)) is not None:
            return results
        xp = module_of(*args)
        if xp is not np:
            return _launch(xp, rule, args)
        with np.errstate(all="ignore"):
            return _in_chunks(rule, args)

    return run


def _in_chunks(rule: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Runs a rule on the host, a chunk at a time, so that its temporaries stay small and in the cache."""
    if max([getattr(arg, "nbytes", 0) for arg in args]) <= 16 * HOST_CHUNK:
        return rule(*args)
    shape = np.broadcast_shapes(*(getattr(arg, "shape", ()) for arg in args))
    if not math.prod(shape):
        return rule(*args)
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    step = max(1, HOST_CHUNK // math.prod(shape[axis + 1 :]))
    spread = [np.broadcast_to(arg, shape) if getattr(arg, "shape", ()) != () else arg for arg in args]
    results: list[np.ndarray] = []
    for start in range(0, shape[axis], step):
        chunk = (slice(None),) * axis + (slice(start, start + step),)
        found = _in_chunks(rule, [arg[chunk] if getattr(arg, "shape", ()) != () else arg for arg in spread])
        parts = found if isinstance(found, tuple) else (found,)
        results = results or [np.empty(shape, part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[chunk] = part
    return tuple(results) if isinstance(found, tuple) else results[0]


def kernel_source(rule: Callable[..., Any], kinds: Sequence[Any]) -> tuple[str, list[np.dtype], bool]:
    """The CUDA source of a rule, the dtypes of its results, and whether it returns a tuple."""
    lines, results, is_tuple = trace(rule, kinds)
    for slot, result in enumerate(results, len(kinds)):
        lines.append(f"(({C_TYPES[result.dtype.name]}*)call.operands[{slot}].data)[i] = {result.name};")
    count = len(kinds) + len(results)
    source = _KERNEL.format(
        name=f"rule_{rule.__name__.strip('_')}", axes=MAX_AXES, count=count, body="\n  ".join(lines)
    )
    return source, [result.dtype for result in results], is_tuple


@functools.cache
def _compiled(xp: Any, rule: Callable[..., Any], kinds: tuple[Any, ...]) -> tuple[Any, list[np.dtype], bool]:
    source, dtypes, is_tuple = kernel_source(rule, kinds)
    return xp.RawKernel(source, f"rule_{rule.__name__.strip('_')}", options=_OPTIONS), dtypes, is_tuple


def _kind(arg: Any) -> Any:
    if isinstance(arg, Table):
        return Table
    if hasattr(arg, "dtype"):
        return arg.dtype
    return np.dtype(bool if isinstance(arg, bool) else np.float64)


def _merged_axes(shape: Shape, strides: list[Shape]) -> tuple[list[int], list[list[int]]]:
    """Sizes, and each operand's strides, innermost first, with axes joined wherever every operand allows it."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            continue
        step = [operand[axis] for operand in strides]
        if sizes and step == [inner * sizes[-1] for inner in steps[-1]]:
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
            steps.append(step)
    return sizes, steps


def _launch(xp: Any, rule: Callable[..., Any], args: Sequence[Any]) -> Any:
    kernel, dtypes, is_tuple = _compiled(xp, rule, tuple(map(_kind, args)))
    shapes = {getattr(arg, "shape", ()) for arg in args} - {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    require_room(shape, xp)
    arrays = {
        slot: xp.asarray(arg) if arg.shape == shape else xp.broadcast_to(xp.asarray(arg), shape)
        for slot, arg in enumerate(args)
        if on_device(arg) or getattr(arg, "shape", ()) != ()
    }
    sizes, steps = _merged_axes(shape, [array.strides for array in arrays.values()])
    if len(sizes) > MAX_AXES:
        return _launch(xp, rule, [arrays[slot].copy() if slot in arrays else arg for slot, arg in enumerate(args)])
    results = [xp.empty(shape, dtype) for dtype in dtypes]

    call = np.zeros((1 + len(args) + len(results), 2 + MAX_AXES), np.int64)  # the words of struct Call
    size = math.prod(shape)
    call[0, : 2 + len(sizes)] = size, len(sizes), *sizes
    operands = call[1:]
    for column, (slot, array) in enumerate(arrays.items()):
        operands[slot, 0] = array.data.ptr
        operands[slot, 2 : 2 + len(sizes)] = [step[column] for step in steps]
    for slot, arg in enumerate(args):
        if isinstance(arg, Table):
            operands[slot, 0] = arg.on(xp).data.ptr
        elif slot not in arrays:
            operands.view(np.float64)[slot, 1] = arg
    operands[len(args) :, 0] = [result.data.ptr for result in results]
    if size:
        by_value = call.reshape(-1).view([("words", np.int64, (call.size,))])
        kernel((min(-(-size // BLOCK), MOST_BLOCKS),), (BLOCK,), (by_value,))
    return tuple(results) if is_tuple else results[0]


@fused
def plus(a: Array, b: Array) -> Array:
    return a + b


@fused
def times(a: Array, b: Array) -> Array:
    return a * b


@fused
def _copy(array: Array) -> Array:
    return array


def contiguous(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    return _copy(array) if on_device(array) else np.ascontiguousarray(array)


@functools.cache
def _counter(xp: Any) -> Any:
    return xp.RawKernel(_COUNT, "count_true", options=_OPTIONS)


def count_true(mask: Array) -> int:
    if not on_device(mask):
        return int(np.count_nonzero(mask))
    xp = module_of(mask)
    total = xp.zeros(1, np.uint64)
    _counter(xp)((1024,), (BLOCK,), (contiguous(mask), np.int64(mask.size), total))
    return int(total.get()[0])
