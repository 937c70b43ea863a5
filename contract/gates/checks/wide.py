"""Gate 4, `wide`: the kernel holds at offsets past 32 bits. A GPU compares outputs, and the emulator addresses."""

import contextlib
import math

import numpy as np

from contract.cases.case import Case, Sampling
from contract.cases.shapes import Shapes, shapes_of
from contract.cases.wide import SIGNED_LINE, indexed_elements, sampled_cases, wide_cases, with_other_row_lengths
from contract.devices.failures import LaunchRefused
from contract.errors import Refused
from contract.gates.comparing import require_same
from contract.gates.harness import Harness
from contract.gates.indexed import require_same_when_compact
from contract.gates.jobs import Check, Compares
from contract.gates.not_run import NotRun, Why
from contract.gates.reach import require_full_reach
from contract.gates.slices import SAMPLE_ROWS, require_sound, valid_count
from contract.launchers.kinds import kind_of


def all_wide_cases(shapes: Shapes) -> list[Case]:
    return [*(sampled_cases(shapes) if kind_of(shapes.kernel).sees_launches else []), *wide_cases(shapes)]


def wide(harness: Harness) -> bool:
    kernel, focus = harness.kernel, harness.kernel.tensors[harness.case.focus]
    if harness.case.variation is Sampling.ADDRESSES:
        return _wide_addresses(harness)
    if kernel.is_per_expert(focus):
        return _wide_weights(harness)
    harness.case = case = _launchable(harness)
    inputs = harness.inputs()
    whole = harness.run(inputs)
    if not focus.has_rows:
        return require_same_when_compact(harness, inputs, whole, [slice(0, case.rows)])
    count = valid_count(harness, min(SAMPLE_ROWS, case.rows // 2))
    firsts = {0, case.rows - count}
    for tensor in kernel.tensors.values():
        if tensor.has_rows:
            for size in (math.prod(tensor.shape(case.values)), indexed_elements(tensor, case.values)):
                lines = range(SIGNED_LINE // 2, size, SIGNED_LINE // 2)
                firsts |= {max(0, min(line * case.rows // size - count // 2, case.rows - count)) for line in lines}
    if not kernel.has_row_outputs:
        return require_same_when_compact(
            harness, inputs, whole, [slice(first, first + count) for first in sorted(firsts)]
        )
    for first in sorted(firsts):
        require_sound(harness, inputs, whole, first, count)
    return True


def _wide_addresses(harness: Harness) -> bool:
    kernel = harness.kernel
    try:
        harness.case = _launchable(harness)
    except LaunchRefused as error:
        if not kernel.tensors[harness.case.focus].has_rows:
            raise NotRun(Why.WEIGHTS_REFUSED, error) from None
        if not kernel.promises("over_cap") and "wide" not in kernel.known:
            raise NotRun(Why.ROWS_REFUSED) from None
        raise
    require_full_reach(harness)
    return True


def _launchable(harness: Harness) -> Case:
    try:
        harness.executor.require_launchable(harness.case.values, is_large=True)
    except (LaunchRefused, Refused):
        for case in with_other_row_lengths(shapes_of(harness.kernel, harness.case.seed), harness.case):
            with contextlib.suppress(LaunchRefused, Refused):
                harness.executor.require_launchable(case.values, is_large=True)
                return case
        raise
    return harness.case


def _wide_weights(harness: Harness) -> bool:
    """The last experts are given the weights of the first, and the same rows are sent to each in turn."""
    kernel, route = harness.kernel, harness.kernel.route
    assert route is not None
    try:
        inputs = harness.inputs()
    except LaunchRefused as error:
        raise NotRun(Why.WEIGHTS_REFUSED, error) from None
    harness.state.maker.large.clear()  # they are about to be changed where they lie
    harness.device.forget_checksums()
    experts, slots = kernel.experts(inputs.values), kernel.slots(inputs.values)
    low = np.arange(math.prod(route.shape(inputs.values))) % slots
    high = low + experts - slots if experts >= 2 * slots else experts - 1 - low
    for name, tensor in kernel.inputs.items():
        layout = tensor.format.layout(inputs.tensors[name].shape)
        for part, bits in inputs.tensors[name].parts.items() if kernel.is_per_expert(tensor) else ():
            for source, target in zip(low[:slots], high[:slots], strict=True):
                if source < target and layout[part].follows_first_axis:
                    bits[int(target)] = bits[int(source)]
    first = kernel.first_expert(inputs.values)
    near, far = (
        inputs.but(**{route.name: route.format.encode(first + ids.reshape(route.shape(inputs.values)))})
        for ids in (low, high)
    )
    wanted = harness.run(near)
    require_same(harness, far, harness.run(far), wanted, "from the last experts", "from the same weights in the first")
    return True


WIDE = Check("wide", 4, all_wide_cases, wide, cost=14, compares=Compares.ONLY)
