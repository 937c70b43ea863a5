"""Which pattern each free input gets in a case, and at what size.

The checker does not know the formula. It takes the inputs with rows for activations, and the other inputs of two
or more dims (an expert dim aside) for matrices that they are multiplied by.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from contract.cases.case import Case, Origin
from contract.cases.patterns import Style
from contract.numerics import Format
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor

EXACT_SUM = 2**24
MOST_LEVELS = 255
PLAIN_SCALE = 0.25
"""As in a hand-written test, whose outputs must be small enough for its absolute tolerance."""
SUM_RMS = 2.0
"""Sums of about this size keep gates such as SiLU away from saturation, where a wrong constant would pass."""


def free_inputs(kernel: Kernel) -> list[Tensor]:
    return [tensor for tensor in kernel.inputs.values() if tensor.is_free and tensor.name != kernel.live]


def activations(kernel: Kernel) -> list[Tensor]:
    if any(tensor.has_rows for tensor in kernel.inputs.values()):
        return [tensor for tensor in free_inputs(kernel) if tensor.has_rows]
    return free_inputs(kernel)[:1]


def has_matrix(kernel: Kernel, case: Case) -> bool:
    return any(_sum_length(kernel, tensor, case) for tensor in kernel.inputs.values())


def style_of(kernel: Kernel, tensor: Tensor, case: Case) -> Style:
    values, active = case.values, activations(kernel)
    length = _sum_length(kernel, tensor, case)
    style = Style("dense", tensor in active, rms=1.0 if length is None else SUM_RMS / math.sqrt(max(length, 1)))
    if tensor.values.kind == "normal":
        mean, sigma = (float(argument(values)) for argument in tensor.values.arguments)
        style = replace(style, mean=mean, rms=sigma, is_stated=True)
    if case.pattern == "exact":
        return replace(style, pattern="exact", levels=_exact_levels(kernel, tensor, case))
    if case.pattern == "cancelling":
        width = tensor.shape(values)[-1]
        along = [each for each in free_inputs(kernel) if each.shape(values)[-1] == width]
        if style.is_activation or (length and any(each in active for each in along)):
            return replace(style, pattern="cancelling", unit=math.lcm(*(each.format.group for each in along)))
        return style
    if case.pattern == "plain":
        return replace(style, rms=style.rms * PLAIN_SCALE, is_stated=True) if style.is_activation else style
    if case.pattern == "same-sign":
        return replace(style, pattern="extreme" if style.is_activation else "positive", variant=case.variant)
    if case.focus == tensor.name and case.origin is not Origin.WIDE:
        return replace(style, pattern=case.pattern, variant=case.variant)
    if style.is_activation and not case.focus:
        return replace(style, pattern=case.pattern, variant=case.variant + active.index(tensor))
    return style


def _sum_length(kernel: Kernel, tensor: Tensor, case: Case) -> int | None:
    """For a matrix, the length of the dim that is summed over."""
    dims = tensor.dims[1:] if kernel.is_per_expert(tensor) else tensor.dims
    if len(dims) < 2 or tensor.has_rows or tensor in activations(kernel):
        return None
    given = {each.dims[-1] for each in kernel.inputs.values() if each.has_rows or each in activations(kernel)}
    made = {each.dims[-1] for each in kernel.outputs.values()}
    is_transposed = dims[-2] in given and dims[-1] not in given and dims[-1] in made
    return dims[-2 if is_transposed else -1].size(case.values)


def _exact_levels(kernel: Kernel, tensor: Tensor, case: Case) -> int:
    def balanced(each: Tensor) -> int:
        length = _sum_length(kernel, each, case) or each.shape(case.values)[-1]
        return max(1, min(MOST_LEVELS, math.isqrt(EXACT_SUM // max(length, 1))))

    if tensor not in activations(kernel):
        return balanced(tensor)
    # A block format may not go as low as asked; the activations then make room.
    room = [
        EXACT_SUM / (2 * length * _mean_level(each.format, balanced(each)))
        for each in free_inputs(kernel)
        if (length := _sum_length(kernel, each, case))
    ]
    return max(1, int(min(MOST_LEVELS, *room))) if room else balanced(tensor)


@functools.cache
def _mean_level(format: Format, levels: int) -> float:
    sample = format.exact(np.random.default_rng(0), (8, 4, 512), levels, 1.0)
    return max(1.0, float(np.abs(sample.decode()).mean()) / (sample.quantum or 1.0))
