"""`TYPE[dims] = values`: the declaration of one input, output or scratch buffer."""

import ast
import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contract.errors import Location, unknown
from contract.numerics import FORMATS, Format, find_format
from contract.numerics.formats.gguf_package import TYPES as GGUF_TYPES
from contract.spec.expressions import Expression, from_tree, parse_expressions, parse_tree
from contract.spec.functions import Function, parse_function
from contract.spec.paths import existing_file

DEFAULT_BATCH = "rows"
MAX_RANK = 8

_DECLARATION = re.compile(r"\s*([\w.]+)\s*\[(.*?)\]\s*(?:=(.*))?", re.S)
_STORED = re.compile(r"(.+?\.(?:npy|safetensors|gguf|safetensors\.index\.json))\s*(?::\s*(.+))?")
_OPTIONS = {"route": ("duplicates", "unrouted", "ignored", "first", "total"), "index": ("duplicates", "ignored")}
_DOMAIN_ARGUMENTS = {
    "normal": "mean, sigma", "uniform": "lo, hi", "integers": "lo, hi", "route": "experts", "index": "dim",
}  # fmt: skip


@dataclass(frozen=True)
class Values:
    """What a buffer holds. `kind` is free, normal, uniform, integers, route, index, zeros, function or stored.

    For the tensors that the checker adds to a ragged kernel, it is lengths, starts or pages.
    """

    kind: str = "free"
    arguments: tuple[Expression, ...] = ()
    function: Function | None = None
    file: Path | None = None
    key: str | None = None
    options: tuple[tuple[str, Expression], ...] = ()
    """The keywords of `route` and `index`."""

    @property
    def expressions(self) -> list[Expression]:
        return [*self.arguments, *(expression for _, expression in self.options)]

    def option(self, name: str, values: Mapping[str, Any], default: int) -> int:
        return next((expression.size(values) for key, expression in self.options if key == name), default)

    def options_at(self, values: Mapping[str, Any]) -> dict[str, int]:
        return {key: expression.size(values) for key, expression in sorted(self.options, key=lambda pair: pair[0])}


@dataclass(frozen=True)
class Tensor:
    name: str
    format: Format = field(compare=False, repr=False)
    type: str
    dims: tuple[Expression, ...]
    values: Values
    where: Location = field(compare=False, repr=False)
    batch: str = DEFAULT_BATCH
    is_per_row: bool = True
    """False where the first dim follows the batch but is no multiple of it, as `rows + 1` is."""
    ragged: str | None = None
    """Its second dim, if each row has its own size there. `shape` then gives the longest row's."""

    def __str__(self) -> str:
        return f"{self.name}: {self.type}[{', '.join(dim.text for dim in self.dims)}]"

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(dim.names for dim in self.dims))

    @property
    def has_rows(self) -> bool:
        """Whether each row of the batch owns a part of it."""
        return self.is_per_row and self.batch in self.dims[0].names

    @property
    def follows_batch(self) -> bool:
        return self.batch in self.names

    @property
    def is_free(self) -> bool:
        """Whether the checks may put any pattern in it."""
        return self.values.kind in ("free", "normal")

    def shape(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        # A run asks for millions, and most dims are only a name.
        shape: tuple[Any, ...] = tuple(map(values.get, self._plain_names))
        for size in shape:
            if type(size) is not int:
                return tuple(
                    [
                        size if type(size) is int else dim.size(values)
                        for size, dim in zip(shape, self.dims, strict=True)
                    ]
                )
        return shape

    @functools.cached_property
    def _plain_names(self) -> tuple[str, ...]:
        return tuple(dim.tree.id if isinstance(dim.tree, ast.Name) else "" for dim in self.dims)

    def entries_per_row(self, values: Mapping[str, Any]) -> int:
        """How many entries of the first axis one row owns: more than one in `[rows * slots, n]`."""
        return self.dims[0].size({**values, self.batch: 1})

    def total_bytes(self, values: Mapping[str, Any]) -> int:
        return _total_bytes(self.format, self.shape(values))

    def part_bytes(self, values: Mapping[str, Any]) -> dict[str, int]:
        return _part_bytes(self.format, self.shape(values))

    def problem_at(self, values: Mapping[str, Any]) -> str | None:
        shape = self.shape(values)
        if min(shape) < 0:
            return f"{self} has the negative size {min(shape)}"
        if shape[-1] % self.format.multiple:
            return f"the last dim of {self} is {shape[-1]}, and {self.type} needs a multiple of {self.format.multiple}"
        return None


def _part_bytes(format: Format, shape: tuple[int, ...]) -> dict[str, int]:
    return {name: math.prod(part.shape) * part.dtype.itemsize for name, part in format.layout(shape).items()}


@functools.lru_cache(maxsize=4096)
def _total_bytes(format: Format, shape: tuple[int, ...]) -> int:
    return sum(_part_bytes(format, shape).values())


def buffer_name(tensor: str, part: str) -> str:
    return f"{tensor}.{part}" if part else tensor


def parse_tensor(name: str, text: str, where: Location) -> Tensor:
    match = _DECLARATION.fullmatch(text.strip())
    if not match:
        raise where.error(f"cannot read `{name}: {text}`; write TYPE[dims], such as bf16[rows, k]")
    type_name, dims_text, values_text = match.groups()
    format = find_format(type_name)
    if format is None and type_name.lower() in GGUF_TYPES:
        raise where.error(f"the type {type_name} needs the gguf package: pip install 'kernelgate[weights]'")
    if format is None:
        raise where.error(unknown("type", type_name, FORMATS))
    dims = parse_expressions(dims_text, where)
    if not max(format.min_rank, 1) <= len(dims) <= MAX_RANK:
        raise where.error(
            f"`{name}` has {len(dims)} dims, and {format.name} takes {max(format.min_rank, 1)} to {MAX_RANK}; "
            "a single value is TYPE[1], or a param"
        )
    values = Values() if values_text is None else _parse_values(values_text.strip(), where)
    if values.kind == "route" and not format.is_integer:
        raise where.error(f"`{name}` holds expert ids, so its type must be an integer such as i32")
    if values.kind == "index" and not format.is_integer:
        raise where.error(f"`{name}` holds positions, so its type must be an integer such as i64")
    return Tensor(name, format, format.name, dims, values, where)


def _parse_values(text: str, where: Location) -> Values:
    if text in ("zeros", "zeros()"):
        return Values("zeros")
    if stored := _STORED.fullmatch(text):
        return Values("stored", file=existing_file(stored[1], where), key=stored[2])
    if ".py" in text:
        return Values("function", function=parse_function(text, where))
    kind = text.partition("(")[0].strip()
    if kind not in _DOMAIN_ARGUMENTS:
        raise where.error(unknown("kind of values", kind, [*_DOMAIN_ARGUMENTS, "zeros", "file.py:name"]))
    call = parse_tree(text, where)
    wanted = _DOMAIN_ARGUMENTS[kind]
    if (
        not isinstance(call, ast.Call)
        or (call.keywords and kind not in _OPTIONS)
        or len(call.args) != len(wanted.split())
    ):
        raise where.error(f"cannot read `{text}`; write {kind}({wanted})")
    for keyword in call.keywords:
        if keyword.arg not in _OPTIONS[kind]:
            raise where.error(unknown(f"option of {kind}", str(keyword.arg), _OPTIONS[kind]))
    options = tuple((str(keyword.arg), from_tree(keyword.value, where)) for keyword in call.keywords)
    return Values(kind, tuple(from_tree(argument, where) for argument in call.args), options=options)
