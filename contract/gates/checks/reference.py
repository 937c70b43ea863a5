"""Gate 1: every output element is inside the interval that the reference gives. The checks differ in their inputs."""

import functools
import math
import re
from functools import partial

import numpy as np

from contract.cases import empties, offsets, ranges
from contract.cases.batch import Batch, Tensors
from contract.cases.case import Case, Origin, Slicing
from contract.cases.inputs import Inputs
from contract.cases.key_cases import equal_weight_cases, lone_nonfinite_cases, peaked_cases, scored_cases
from contract.cases.patterns import (
    FIRST_VECTOR_NAN,
    LADDER_RUNGS,
    activations,
    free_inputs,
    has_matrix,
    partial_results,
)
from contract.cases.shapes import Shapes, is_option, shapes_of
from contract.devices.device import Conditions
from contract.devices.failures import ContextLost, Diagnostic, LaunchRefused
from contract.devices.memory import placements
from contract.devices.session import HAS_FP8_WGMMA
from contract.errors import Refused
from contract.gates.elementwise import is_elementwise, sweep_cases
from contract.gates.findings import Evidence, NoOwnLaunch
from contract.gates.formula import KeptResults
from contract.gates.harness import Harness
from contract.gates.jobs import Check, CheckPart
from contract.gates.judging import Accepted, array_module, hold_to_reference, hold_to_rule, scalars_in_formula
from contract.gates.packed_words import bit_cases, holds_packed_bits
from contract.gates.rule_strength import rule_strength
from contract.launchers.kinds import kind_of
from contract.numerics import TINY, Format
from contract.spec.tensors import Tensor

_MISALIGNED = re.compile("misaligned address|is not aligned to", re.I)
"""In the words of a GPU, and of the emulator."""
NONFINITE_ROWS = 25
ENDS_ROWS = 24
RAGGED_ROWS = 12
PAST_A_TILE_OF_ROWS = 131
"""Tensor cores and scale layouts take rows 128 at a time, whether or not the contract says so."""


def within_intervals(harness: Harness) -> bool:
    try:
        if harness.case.pattern == "every" and not is_elementwise(harness):
            return False
        if harness.case.pattern == "full-range" and not holds_packed_bits(harness):
            return False
        return _judged(harness, harness.inputs())
    except Refused:
        # A launcher that serves only small batches still meets the whole pattern, a declared batch at a time.
        case, batch = harness.case, Batch(harness.kernel)
        sizes = [batch.size(dims) for dims in harness.kernel.shapes if batch.sized(case.dims, batch.size(dims)) == dims]
        if case.pattern in ("dense", "sparse", "exact", "every", "full-range") or not any(
            0 < size < case.rows for size in sizes
        ):
            raise
    size = max(size for size in sizes if size < case.rows)
    inputs = harness.state.maker.make(harness.kernel, case)
    firsts = [min(first, case.rows - size) for first in range(0, case.rows, size)]
    return max(_judged(harness, inputs.take(slice(first, first + size))) for first in firsts)


def _judged(harness: Harness, inputs: Inputs, outputs: Tensors | None = None) -> bool:
    kernel, outputs = harness.kernel, outputs or harness.run(inputs)
    fingerprint = harness.fingerprint_of(outputs)
    arithmetic = (kernel.assume, kernel.keeps_subnormals, kernel.tolerance, harness.device.arch)
    consulted = scalars_in_formula(kernel)
    scalars = {name: inputs.values[name] for name in consulted}
    formula = repr((kernel.reference, arithmetic, [*kernel.outputs], inputs.key, scalars))
    key = repr((formula, kernel.rule, [*map(str, kernel.outputs.values())], fingerprint, _probes_rule(harness)))
    # Large inputs are used where they lie, so once a kernel has written to them, their key no longer tells their bytes.
    if inputs.key is None or any(each.check == "inputs" for each in harness.seen):
        accepted = _accepted(harness, inputs, outputs, None)
    else:
        state, kept = harness.state, harness.state.kept_results(formula) if inputs.is_large else None
        accepted = state.judged.get(key) or state.judged.put(key, _accepted(harness, inputs, outputs, kept))
    launches = "; ".join(map(str, harness.launches)) if is_option(kernel, harness.case) else ""
    checked, allowances = frozenset(accepted.checked), frozenset(accepted.remarks)
    harness.evidence = Evidence(checked, fingerprint, launches, consulted, accepted.strengths, allowances)
    return bool(accepted.checked)


def _accepted(harness: Harness, inputs: Inputs, outputs: Tensors, kept: KeptResults | None) -> Accepted:
    kernel, xp = harness.kernel, array_module(outputs)
    accepted = Accepted()
    if kernel.reference:
        is_narrow = any(each.message.endswith(HAS_FP8_WGMMA) for each in harness.seen)
        accepted = hold_to_reference(
            kernel, inputs, outputs, xp, harness.device.arch, has_fp8_wgmma=is_narrow, kept=kept
        )
    accepted.checked |= hold_to_rule(kernel, kernel.rule, inputs, outputs) if kernel.rule else set()
    for name, output in outputs.items() if _probes_rule(harness) else ():
        measured = accepted.strengths.get(name, ())
        is_strong = measured and not any(each.missed for each in measured)
        if not (is_strong or output.format.is_integer or 0 in output.shape):
            accepted.strengths[name] = (*measured, rule_strength(kernel, inputs, outputs, name))
    return accepted


def _probes_rule(harness: Harness) -> bool:
    """In only a few small cases, since it takes many calls."""
    kernel, case = harness.kernel, harness.case
    if kernel.rule is None or kernel.is_control or case.pattern not in ("dense", "sparse", "exact"):
        return False
    first = shapes_of(kernel, case.seed).first
    return (case.values, case.routing) == (first.values, first.routing)


def sliced_cases(shapes: Shapes) -> list[Case]:
    """Triton compiles another kernel for a pointer that is not aligned to 16 bytes, as that of `x[1:]` may be."""
    kernel = shapes.kernel
    return [
        case.but(variation=Slicing.SECOND_ROW)
        for case in (shapes.main if kind_of(kernel).compiles_variants else ())
        if any(each.lead % 16 for each in placements(kernel.stored, case.values, Slicing.SECOND_ROW).values())
    ]


def within_intervals_when_sliced(harness: Harness) -> bool:
    """Only `layout` promises that such pointers are taken, so here a launcher may refuse them, or fault on them."""
    if not harness.launcher.has_kernels:
        raise NoOwnLaunch
    inputs = harness.inputs()
    harness.run(inputs)
    try:
        outputs = harness.run(inputs, Conditions(arrangement=Slicing.SECOND_ROW))
    except (Refused, LaunchRefused):
        raise NoOwnLaunch from None
    except ContextLost as error:
        if not _MISALIGNED.search(str(error)):
            raise
        harness.state.is_spent = True
    else:
        if not any(_MISALIGNED.search(each.message) for each in harness.seen):
            return _judged(harness, inputs, outputs)
    words = "it faults on a slice such as x[1:] whose start is not aligned; `align` under `layout` makes that a failure"
    harness.seen = [Diagnostic(None, words, explains=False)]
    return False


def bound_cases(shapes: Shapes) -> list[Case]:
    kernel = shapes.kernel
    other_routing = "skewed" if kernel.route else "even"
    second = "sparse" if activations(kernel) else "dense"
    cases = []
    for case in shapes.everywhere:
        cases += [case, case.but(pattern=second, routing=other_routing if case.routing == "even" else case.routing)]
        if case in shapes.main and kernel.route:
            cases += [case.but(routing="skewed"), case.but(routing="same"), case.but(pattern=second)]
    cases.append(shapes.with_rows(shapes.ragged, max(shapes.ragged.rows, PAST_A_TILE_OF_ROWS)))
    ends = [*shapes.alignments, *([] if has_matrix(kernel, shapes.first) else [*shapes.declared, *shapes.edges])]
    cases += [case.but(pattern="peaked") for case in ends] if activations(kernel) else shapes.alignments
    cases += scored_cases(shapes)
    return cases + _range_cases(shapes) + bit_cases(shapes) + shapes.least_but_one + shapes.crowded


def _main_and_options(shapes: Shapes, pattern: str, rows: int) -> list[Case]:
    bases = [*shapes.main, *shapes.options_at_many_rows]
    return [_with_enough_rows(shapes, base, rows).but(pattern=pattern) for base in bases]


def _range_cases(shapes: Shapes) -> list[Case]:
    """They belong to `bound`, since the other checks do not apply where every input has a range."""
    ranged = ranges.ranged_inputs(shapes.kernel)
    if not ranged:
        return []
    last = ranges.LOW_THEN_HIGH if len(ranged) > 1 else ranges.LOW
    cases = _main_and_options(shapes, "ends", ENDS_ROWS)
    cases += [shapes.first.but(pattern="ends", variant=variant) for variant in range(ranges.HIGH, last + 1)]
    if any(tensor.values.kind == "uniform" for tensor in ranged):
        cases += [_with_enough_rows(shapes, case, ENDS_ROWS).but(pattern="round") for case in shapes.main]
    if not _takes_free_offset(shapes) and any(map(ranges.takes_offset, ranged)):
        cases += _offset_cases(shapes)
    return cases


def _takes_free_offset(shapes: Shapes) -> bool:
    return any(not tensor.format.is_integer for tensor in activations(shapes.kernel))


def _offset_cases(shapes: Shapes) -> list[Case]:
    cases = _main_and_options(shapes, "offset", offsets.OFFSET_ROWS)
    is_by_row = all(tensor.has_rows for tensor in shapes.kernel.outputs.values())
    return cases if is_by_row else [*cases, cases[0].but(variant=offsets.THROUGHOUT)]


def _empty_cases(shapes: Shapes, pattern: str) -> list[Case]:
    planted = partial_results(shapes.kernel, pattern)
    if len(planted) < (2 if pattern == "zero" else 1):  # the other patterns have zeros in one input at a time
        return []
    cases = _main_and_options(shapes, pattern, empties.EMPTY_ROWS)
    return cases if planted[0].has_rows else [*cases, cases[0].but(variant=empties.DOWN_THE_FIRST_AXIS)]


def exact_cases(shapes: Shapes) -> list[Case]:
    if not free_inputs(shapes.kernel):
        return []
    return [case.but(pattern="exact") for case in shapes.everywhere] + equal_weight_cases(shapes)


def extreme_cases(shapes: Shapes) -> list[Case]:
    kernel, free = shapes.kernel, free_inputs(shapes.kernel)
    if not free:
        return []
    active, cases = activations(kernel), []
    for base in shapes.main:
        case = _with_enough_rows(shapes, base, 2 * LADDER_RUNGS)
        reach = min((_vectors(tensor, case) for tensor in active), default=LADDER_RUNGS)
        for variant in range(0, LADDER_RUNGS, max(1, reach)):
            cases += [case.but(pattern="extreme", variant=variant), case.but(pattern="same-sign", variant=variant)]
        for tensor in free:
            focused = case.but(focus=tensor.name)
            cases.append(focused.but(pattern="hollow"))
            if kernel.keeps_subnormals and tensor.format.smallest < TINY:
                cases.append(focused.but(pattern="subnormal"))
            if len(active) > 1 or (tensor not in active and not tensor.format.is_block):
                variants = range(0, LADDER_RUNGS, max(1, _vectors(tensor, case)))
                cases += [focused.but(pattern="extreme", variant=variant) for variant in variants]
    cases += [_with_enough_rows(shapes, c, LADDER_RUNGS).but(pattern="extreme") for c in shapes.options_at_many_rows]
    base = _with_enough_rows(shapes, shapes.first, 4)
    for tensor in free:
        step = _codes_in_one_sweep(tensor.format, tensor.shape(base.values)) if tensor.format.scale_codes else 1
        firsts = range(0, tensor.format.scale_codes, step)
        cases += [base.but(pattern="scales", focus=tensor.name, variant=first) for first in firsts]
    cases += peaked_cases(shapes) + sweep_cases(shapes) + _empty_cases(shapes, "zero")
    return cases + _offset_cases(shapes) if _takes_free_offset(shapes) else cases


def nonfinite_cases(shapes: Shapes) -> list[Case]:
    kernel = shapes.kernel
    floats = [tensor for tensor in free_inputs(kernel) if not tensor.format.is_integer]
    active, cases = activations(kernel), []
    for base in [*shapes.main, *shapes.options_at_many_rows]:
        case = _with_enough_rows(shapes, base, NONFINITE_ROWS).but(pattern="nonfinite")
        for tensor in floats:
            if tensor in active:
                variants = list(range(0, 12, max(1, _vectors(tensor, case) // 2)))
            else:
                variants = [0] if base.origin is Origin.OPTION else [0, 1, 2, 3]
            variants += [] if base.origin is Origin.OPTION else [FIRST_VECTOR_NAN]
            cases += [case.but(focus=tensor.name, variant=variant) for variant in variants]
    return cases + lone_nonfinite_cases(shapes) + _empty_cases(shapes, "empty")


def _with_enough_rows(shapes: Shapes, case: Case, rows: int) -> Case:
    """Enough for the pattern, and for every expert to be named."""
    kernel = shapes.kernel
    if kernel.ragged and all(tensor.ragged for tensor in activations(kernel)):
        rows = min(rows, max(case.rows, RAGGED_ROWS))  # a row holds many vectors
    if kernel.route:
        rows = max(rows, math.ceil(kernel.experts(case.values) / max(kernel.slots(case.values), 1)))
    return shapes.with_rows(case, rows)


def _vectors(tensor: Tensor, case: Case) -> int:
    shape = tensor.shape(case.values)
    return shape[0] if tensor.has_rows and len(shape) == 1 else math.prod(shape[:-1])


@functools.cache
def _codes_in_one_sweep(format: Format, shape: tuple[int, ...]) -> int:
    return max(1, format.sweep(np.random.default_rng(0), (*shape[:-1], format.group), 0)[1])


SLICES = CheckPart(
    Slicing, sliced_cases, within_intervals_when_sliced, "the launcher takes such tensors, and must get them right"
)
_check = partial(
    Check, examine=within_intervals, vacuous_because="every interval is unbounded, or the rule reads no output"
)
BOUND = _check("bound", 1, bound_cases, cost=1, parts=(SLICES,))
EXACT = _check("exact", 1, exact_cases, cost=9)
EXTREMES = _check("extremes", 1, extreme_cases, cost=4)
NONFINITE = _check("nonfinite", 1, nonfinite_cases, cost=5)
