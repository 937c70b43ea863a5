"""Makes a case's inputs. The bytes depend on the seed, the input's name and its recipe, and on nothing else."""

import hashlib
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from contract.cases.batch import Batch, Rows, Tensors
from contract.cases.case import Case
from contract.cases.indices import draw_indices
from contract.cases.key_patterns import KEY_PATTERNS, draw_key_pattern, roles_of, takes_key_pattern
from contract.cases.lengths import Lengths, boundaries, of_full_rows, row_lengths
from contract.cases.patterns import Shape, draw, style_of
from contract.cases.ranges import draw_in_range, draw_range_pattern, range_pattern
from contract.cases.routing import draw_routing, with_oddities
from contract.cases.stored import require_stored_shapes, stored_tensor
from contract.errors import NoVerdict
from contract.memo import Memo
from contract.numerics import Encoded
from contract.numerics.arrays import Array
from contract.spec.functions import user_traceback
from contract.spec.model import Kernel, slots_of
from contract.spec.storage import INDEX_KINDS
from contract.spec.tensors import Tensor, Values

MAX_DRAWN_ELEMENTS = 1 << 20
"""A large case's tensor beyond this is spread from a pool of rows."""
MAX_CUSTOM_ELEMENTS = 1 << 26

Spread = Callable[[np.ndarray, int, int, int], Array]
Maker = Callable[[np.random.Generator, Shape], Encoded]


@dataclass(frozen=True)
class Inputs:
    kernel: Kernel
    values: dict[str, Any]
    """The dims and the params."""
    tensors: dict[str, Encoded] = field(repr=False)
    is_large: bool = False
    key: str | None = None
    """Equal keys mean equal bytes. None once the inputs have been rearranged."""

    @cached_property
    def batch(self) -> Batch:
        return Batch.of(self.kernel, self.tensors)

    @property
    def rows(self) -> int:
        return self.batch.size(self.values)

    def take(self, rows: Rows) -> "Inputs":
        count = len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows)
        taken = self.but(**self.rows_of(self.tensors, rows))
        longest = {dim: int(each[rows].max(initial=0)) for dim, each in self.batch.lengths.items()}
        return replace(taken, values=self.batch.sized(self.values, count) | longest).with_live_count(count)

    def rows_of(self, tensors: Tensors, rows: Rows) -> Tensors:
        """Of a run on these inputs."""
        return self.batch.take(tensors, self.values, rows)

    def with_live_count(self, count: int) -> "Inputs":
        """Where the kernel reads it from an input."""
        tensor = self.kernel.inputs.get(self.kernel.live or "")
        return self.but(**{tensor.name: tensor.format.encode(np.array([count]))}) if tensor else self

    def but(self, **tensors: Encoded) -> "Inputs":
        return replace(self, tensors=self.tensors | tensors, key=None)


def tensor_bytes(*tensors: Encoded) -> int:
    return sum(part.nbytes for tensor in tensors for part in tensor.parts.values())


def random_generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:16]))


class InputMaker:
    """Remembers recent tensors: many cases, and every form of an operation, share their weights."""

    def __init__(self, spread: Spread) -> None:
        self._spread = spread
        self.small: Memo[Encoded] = Memo(128 << 20, lambda tensor: tensor_bytes(tensor) + 2048)  # with its key
        self.large: Memo[Encoded] = Memo(math.inf, tensor_bytes)

    def make(self, kernel: Kernel, case: Case) -> Inputs:
        if case.saved_inputs:
            saved = partial(_saved, case, *case.saved_inputs)
            lengths = Batch.of(
                kernel, {name: saved(kernel.inputs[name], {}) for name in kernel.ragged.values()}
            ).lengths
            tensors = {name: saved(tensor, lengths) for name, tensor in kernel.inputs.items()}
            return Inputs(kernel, case.values, tensors, case.is_large)
        recipes = {name: _recipe(kernel, tensor, case) for name, tensor in kernel.inputs.items()}
        memo = self.large if case.is_large else self.small
        # Paths tell two generators or files apart, but stay out of the seed: a checkout can be anywhere.
        origins = {name: (tensor.values.function, tensor.values.file) for name, tensor in kernel.inputs.items()}
        keys = {name: repr((recipe, origins[name])) for name, (recipe, _) in recipes.items()}
        if case.is_large:
            memo.keep_if(lambda key: key in keys.values())
        tensors = {
            name: memo.get(keys[name]) or memo.put(keys[name], self._made(kernel, name, case, keys[name], *recipe))
            for name, recipe in recipes.items()
        }
        return Inputs(kernel, case.values, tensors, case.is_large, repr(keys))

    def _made(self, kernel: Kernel, name: str, case: Case, key: str, recipe: str, make: Maker) -> Encoded:
        tensor = kernel.inputs[name]
        rng, shape = random_generator(recipe), _held_shape(tensor, case, row_lengths(kernel, case))
        limit = MAX_CUSTOM_ELEMENTS if tensor.values.kind == "function" else MAX_DRAWN_ELEMENTS
        is_drawn_whole = tensor.values.kind in ("stored", "index", "lengths") or _has_key_pattern(kernel, tensor, case)
        if case.is_large and tensor.values.kind == "route" and math.prod(shape) <= limit:  # slow to draw, and small
            return self.small.get(key) or self.small.put(key, make(rng, shape))
        if not case.is_large or math.prod(shape) <= limit or is_drawn_whole:
            return make(rng, shape)
        pool = self.small.get(f"pool {key}") or self.small.put(f"pool {key}", make(rng, _pool_shape(shape)))
        # Rotating a row would move its last column, or break up the pairs that cancel.
        may_turn = tensor.is_free and style_of(kernel, tensor, case).pattern not in ("sparse", "cancelling")
        seed, parts = int(random_generator(recipe, "spread").integers(0, 2**62)), {}
        for name, part in tensor.format.layout(shape).items():
            width = part.shape[-1] if len(part.shape) == len(shape) > 1 else part.unit
            rows = np.ascontiguousarray(pool.parts[name]).reshape(-1, width).view(np.uint8)
            turn = part.unit * part.dtype.itemsize if may_turn else rows.shape[1]
            spread = self._spread(rows, math.prod(part.shape) // width, seed, turn)
            parts[name] = spread.view(part.dtype).reshape(part.shape)
        return Encoded(tensor.format, shape, parts, pool.quantum)


def _held_shape(tensor: Tensor, case: Case, lengths: Lengths) -> Shape:
    shape = tensor.shape(case.values)
    return (int(lengths[tensor.ragged].sum()), *shape[2:]) if tensor.ragged else shape


def _has_key_pattern(kernel: Kernel, tensor: Tensor, case: Case) -> bool:
    return case.pattern in KEY_PATTERNS and takes_key_pattern(kernel, tensor)


def _saved(case: Case, folder: Path, quanta: dict[str, float | None], tensor: Tensor, lengths: Lengths) -> Encoded:
    shape, parts = _held_shape(tensor, case, lengths), {}
    for name, part in tensor.format.layout(shape).items():
        try:
            parts[name] = np.load(folder / f"{tensor.name}{'.' * bool(name)}{name}.npy")
        except (OSError, ValueError, EOFError):
            raise NoVerdict(f"the reproducer holds no input {tensor}") from None
        if (parts[name].shape, parts[name].dtype) != (part.shape, part.dtype):
            raise NoVerdict(f"the reproducer's `{tensor.name}` does not have the type and the size of {tensor}")
    return Encoded(tensor.format, shape, parts, quanta.get(tensor.name))


def _pool_shape(shape: Shape) -> Shape:
    if len(shape) == 1:
        return (MAX_DRAWN_ELEMENTS // 16,)
    vectors = max(64, MAX_DRAWN_ELEMENTS // shape[-1])
    if len(shape) == 2:
        return (min(vectors, 1 << 14), shape[-1])
    return (32, *[1] * (len(shape) - 3), min(vectors // 32, 512), shape[-1])


def _recipe(kernel: Kernel, tensor: Tensor, case: Case) -> tuple[str, Maker]:
    """The text that seeds the tensor, and the function that makes it at a shape."""
    values, kind = case.values, tensor.values.kind
    arguments = [argument(values) for argument in tensor.values.arguments]
    arguments += [each(values) for key, each in tensor.values.options if key in ("first", "total")]
    detail: object = (kind, arguments, case.variant if case.pattern in ("huge", "nonfinite") else 0)
    make: Maker
    lengths = row_lengths(kernel, case)
    if kind in INDEX_KINDS:
        dim = tensor.values.arguments[0].text
        numbers = lengths[dim] if lengths else of_full_rows(kind, tensor.shape(values), values[dim])
        detail, make = zlib.crc32(numbers.tobytes()), lambda rng, shape: tensor.format.encode(numbers)
    elif _has_key_pattern(kernel, tensor, case):
        own = lengths[tensor.ragged] if tensor.ragged else None
        along = roles.dim if (roles := roles_of(kernel)) else ""
        detail = (
            case.pattern,
            case.focus,
            case.variant,
            boundaries(kernel, values, along),
            roles,
            own is None or zlib.crc32(own.tobytes()),
        )
        make = partial(draw_key_pattern, kernel, tensor, case, own)
    elif tensor.name == kernel.live:
        detail, make = (
            case.rows,
            partial(draw_in_range, replace(tensor, values=Values("integers")), [case.rows, case.rows + 1]),
        )
    elif tensor.is_free:
        usual = case.but(pattern="plain", focus="") if case.pattern in KEY_PATTERNS else case
        detail = style = style_of(kernel, tensor, usual)
        make = partial(draw, tensor.format, style)
    elif kind == "route":
        case = case if tensor is kernel.route else case.but(routing="even", skip=-1)
        detail, make = (detail, case.routing, case.skip), partial(_routed, tensor, case)
    elif kind == "index":
        detail, make = (detail, tensor.values.options_at(values)), partial(draw_indices, tensor, values)
    elif kind == "function":
        detail, make = (detail, sorted(values.items())), partial(_generated, tensor, values)
    elif kind == "stored":
        require_stored_shapes(kernel, tensor.name)
        detail, make = tensor.values.key, partial(_stored, tensor)
    elif pattern := range_pattern(kernel, tensor, case):
        detail, make = (detail, pattern), partial(draw_range_pattern, tensor, arguments, *pattern)
    else:
        make = partial(draw_in_range, tensor, arguments)
    return repr((case.seed, tensor.name, tensor.type, _held_shape(tensor, case, lengths), detail)), make


def _routed(tensor: Tensor, case: Case, rng: np.random.Generator, shape: Shape) -> Encoded:
    slots, experts = slots_of(tensor, case.values), tensor.values.arguments[0].size(case.values)
    ids = draw_routing(rng, math.prod(shape) // max(slots, 1), slots, experts, case.routing, case.skip)
    first = tensor.values.option("first", case.values, 0)
    total = tensor.values.option("total", case.values, first + experts)
    return tensor.format.encode(with_oddities(rng, ids + first, case.routing, first, experts, total).reshape(shape))


def _stored(tensor: Tensor, rng: np.random.Generator, shape: Shape) -> Encoded:
    return stored_tensor(tensor, shape)


def _generated(tensor: Tensor, values: dict[str, Any], rng: np.random.Generator, shape: Shape) -> Encoded:
    function = tensor.values.function
    assert function is not None
    # A pool is smaller than the tensor, and the function may size its result by the dims' names.
    sizes = {dim.text: size for dim, size in zip(tensor.dims, shape, strict=True) if dim.text in values}
    try:
        array = np.asarray(function.call({**values, **sizes, "rng": rng, "shape": shape}))
        array = array if tensor.format.is_integer else array.astype(np.float64)
    except (NoVerdict, MemoryError):
        raise
    except Exception as error:
        raise function.where.error(f"{function} raised:\n{user_traceback(error)}") from None
    if array.shape != shape:
        raise function.where.error(f"{function} returns the shape {array.shape}, and {tensor} needs {shape}")
    encoded = tensor.format.encode(array)
    if tensor.format.is_integer and not np.array_equal(encoded.decode(), array):
        raise function.where.error(f"{function} returns values that {tensor.type} cannot hold")
    return encoded
