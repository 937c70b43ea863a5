"""A stored input at a case's shape: the leading corner of the stored tensor, which repeats where that is too small."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from contract.cases.stored.entries import Unusable
from contract.cases.stored.lookup import EXPERT, find_weight, names_of
from contract.cases.stored.schemes import Weight
from contract.numerics import Encoded
from contract.numerics.arrays import Shape
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor


def stored_tensor(tensor: Tensor, shape: Shape) -> Encoded:
    # Copies, because a check may poison or move weights, and the file must stay as it is.
    parts = {name: np.empty(part.shape, part.dtype) for name, part in tensor.format.layout(shape).items()}
    with _blamed_on(tensor):
        weights = _weights(tensor, shape[0])
    for name, part in parts.items():
        if _is_stacked(tensor):
            for expert, target in enumerate(part if part.ndim > 1 else part[:, None]):
                _fill(target, weights[expert % len(weights)].parts[name])
        else:
            _fill(part, weights[0].parts[name])
    return Encoded(tensor.format, shape, parts)


@functools.lru_cache(maxsize=256)
def require_stored_shapes(kernel: Kernel, name: str) -> None:
    """The shapes that the contract declares must be real data throughout, also those that this backend skips."""
    tensor = kernel.inputs[name]
    declared = [
        (group, tensor.shape({**dims, **kernel.defaults}))
        for group, shapes in (("shapes", kernel.shapes), ("served", kernel.served))
        for dims in shapes
    ]
    with _blamed_on(tensor):
        weights = _weights(tensor, max(shape[0] for _, shape in declared))
        stored = (len(_names(tensor)), *weights[0].shape) if _is_stacked(tensor) else weights[0].shape or (1,)
        has = f"the file has {tensor.type}{list(stored)}"
        if len(stored) != len(tensor.dims):
            may_stack = len(stored) == len(tensor.dims) - 1 and tensor.values.key and not _is_stacked(tensor)
            hint = f"; to stack one tensor for each expert, write {EXPERT} in the name" if may_stack else ""
            raise Unusable(f"it is declared with {len(tensor.dims)} dims, and {has}{hint}")
        if not min(stored):
            raise Unusable(f"{has}, which is empty")
        for group, shape in declared:
            if any(size > most for size, most in zip(shape, stored, strict=True)):
                raise Unusable(f"`{group}` needs {list(shape)}, and {has}")


def _is_stacked(tensor: Tensor) -> bool:
    return EXPERT in (tensor.values.key or "")


def _names(tensor: Tensor) -> list[str]:
    assert tensor.values.file is not None
    return names_of(tensor.values.file, tensor.values.key, tensor.format)


def _weights(tensor: Tensor, experts: int) -> list[Weight]:
    """The one weight, or those of no more than this many experts."""
    assert tensor.values.file is not None
    names = _names(tensor)[: max(experts, 1)]
    weights = [find_weight(tensor.values.file, name, tensor.format) for name in names]
    for name, weight in zip(names, weights, strict=True):
        if weight.shape != weights[0].shape:
            raise Unusable(f"'{name}' has the shape {list(weight.shape)}, and '{names[0]}' {list(weights[0].shape)}")
    return weights


def _fill(target: np.ndarray, source: np.ndarray) -> None:
    """Both hold whole blocks along each axis, so cutting or repeating them splits none."""
    corner = [slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True)]
    target[tuple(corner)] = source[tuple(corner)]
    for axis in reversed(range(target.ndim)):
        along, done = np.moveaxis(target[tuple(corner[:axis])], axis, 0), source.shape[axis]
        while done < len(along):
            along[done : 2 * done] = along[: min(done, len(along) - done)]
            done *= 2


@contextlib.contextmanager
def _blamed_on(tensor: Tensor) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise tensor.where.error(f"`{tensor.name}`: {error}") from None
