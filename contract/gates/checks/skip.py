"""Gate 3, `skip`: the rows of a skipped expert, or of an id of -1, are left alone."""

from dataclasses import replace

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.case import Case, Padding, output_bytes
from contract.cases.inputs import Inputs
from contract.cases.shapes import MANY_ROWS, Shapes
from contract.devices.device import LARGE_BYTE, NAN_BYTE, Conditions
from contract.devices.failures import Diagnostic
from contract.gates.comparing import (
    describe_pattern,
    draw_picture,
    element_name,
    filled,
    first_index,
    require_same,
    routed_ids,
    shown,
)
from contract.gates.findings import Violation
from contract.gates.harness import Harness
from contract.gates.jobs import Check, Compares
from contract.numerics import Encoded
from contract.numerics.arrays import to_host
from contract.spec.tensors import buffer_name

MAX_SERVED_SKIP_BYTES = 64 << 20


def skip_cases(shapes: Shapes) -> list[Case]:
    kernel = shapes.kernel
    if not kernel.skip:
        return ignored_cases(shapes)
    cases = ignored_cases(shapes)

    def skipping(case: Case, routing: str, share: float) -> Case:
        return case.but(routing=routing, skip=round(share * (kernel.experts(case.values) - 1)))

    for case in shapes.main:
        cases += [skipping(case, "often", share) for share in (0, 0.5, 1)] + [skipping(case, "shared", 1)]
    cases += [skipping(shapes.with_rows(shapes.first, rows), "shared", 1) for rows in (1, 2, 300)]
    served = [case for case in shapes.served if output_bytes(kernel, case.values) <= MAX_SERVED_SKIP_BYTES]
    return cases + [skipping(case, "shared", 1) for case in [*shapes.options, shapes.least, *served]]


def skip(harness: Harness) -> bool:
    if harness.case.variation is Padding.IGNORED_IDS:
        return _ignores_unrouted_rows(harness)
    inputs = harness.inputs()
    expert = harness.case.skip + harness.kernel.first_expert(inputs.values)
    plain = _on_host(harness.run(inputs))
    poisoned = inputs if inputs.is_large else _with_poisoned_expert(inputs, harness.case.skip)
    # Two fills, because a NaN computed from the poisoned weights can have the very bits of the first.
    for fill in (NAN_BYTE, LARGE_BYTE):
        got = _on_host(harness.run(poisoned, Conditions(fill=fill), skip=expert))
        for name, tensor in harness.kernel.outputs.items():
            ids = routed_ids(tensor, inputs)
            if ids is None:
                _require_other_rows_unchanged(harness, inputs, name, got, plain)
            else:
                _require_left_alone(inputs, name, got[name], ids == expert, f"the skipped expert {expert}", fill)
                if fill == NAN_BYTE:
                    wanted = {name: _spliced(plain[name], got[name], ids == expert)}
                    require_same(harness, inputs, {name: got[name]}, wanted, f"with skip={expert}", "without skip")
    return any(routed_ids(tensor, inputs) is not None for tensor in harness.kernel.outputs.values())


def ignored_cases(shapes: Shapes) -> list[Case]:
    route = shapes.kernel.route
    if route is None or not route.values.option("ignored", shapes.first.values, 0):
        return []
    bases = [*(shapes.with_rows(case, max(case.rows, MANY_ROWS)) for case in shapes.main), *shapes.options]
    return [case.but(variation=Padding.IGNORED_IDS) for case in bases]


def _ignores_unrouted_rows(harness: Harness) -> bool:
    """An id of -1 is a skipped expert by another name."""
    inputs, route = harness.inputs(), harness.kernel.route
    assert route is not None
    ids = inputs.tensors[route.name].decode()
    ids.flat[::3] = -1
    padded = inputs.but(**{route.name: route.format.encode(ids)})
    plain, got = harness.run(inputs), harness.run(padded, Conditions(fill=LARGE_BYTE))
    routed = [name for name, tensor in harness.kernel.outputs.items() if routed_ids(tensor, inputs) is not None]
    for name in routed:
        _require_left_alone(padded, name, got[name], ids.ravel() == -1, "an id of -1", LARGE_BYTE)
        wanted = {name: _spliced(plain[name], got[name], ids.ravel() == -1)}
        require_same(harness, padded, {name: got[name]}, wanted, "when other ids are -1", "when none is")
    return bool(routed)


def _on_host(outputs: Tensors) -> Tensors:
    return {name: output.to_host() for name, output in outputs.items()}


def _with_poisoned_expert(inputs: Inputs, expert: int) -> Inputs:
    poisoned = {}
    for name, tensor in inputs.kernel.inputs.items():
        if inputs.kernel.is_per_expert(tensor) and not tensor.format.is_integer:
            encoded = inputs.tensors[name]
            parts = {part: bits.copy() for part, bits in encoded.parts.items()}
            for part, layout in encoded.format.layout(encoded.shape).items():
                if layout.follows_first_axis:
                    parts[part][expert] = np.iinfo(layout.dtype).max
            poisoned[name] = replace(encoded, parts=parts)
    return inputs.but(**poisoned)


def _per_element(is_skipped: np.ndarray, bits: np.ndarray) -> np.ndarray:
    return np.repeat(is_skipped, bits.size // max(len(is_skipped), 1)).reshape(bits.shape)


def _spliced(base: Encoded, patch: Encoded, is_skipped: np.ndarray) -> Encoded:
    parts = {p: np.where(_per_element(is_skipped, bits), patch.parts[p], bits) for p, bits in base.parts.items()}
    return replace(base, parts=parts)


def _require_left_alone(inputs: Inputs, name: str, got: Encoded, is_skipped: np.ndarray, owner: str, fill: int) -> None:
    tensor = inputs.kernel.outputs[name]
    for part, bits in got.parts.items():
        if name in inputs.tensors:
            held = to_host(inputs.tensors[name].parts[part])
        else:
            held = filled(bits, 0 if tensor.values.kind == "zeros" else fill)
        wrong = _per_element(is_skipped, bits) & (bits != held)
        if wrong.any():
            index = first_index(wrong)
            raise Violation(
                f"{element_name(buffer_name(name, part), index)} belongs to {owner}, "
                f"and was overwritten with {shown(got, part, index)}\n{describe_pattern(wrong, tensor, inputs)}",
                picture=draw_picture(wrong),
            )


def _require_other_rows_unchanged(harness: Harness, inputs: Inputs, name: str, got: Tensors, plain: Tensors) -> None:
    """An output that mixes a row's experts can only be compared where the skipped one has no part."""
    route = harness.kernel.route
    assert route is not None
    tensor, expert = harness.kernel.outputs[name], harness.case.skip
    if harness.kernel.is_per_expert(tensor):
        others = np.delete(np.arange(got[name].shape[0]), expert)
        mine, theirs = ({name: run[name].take(others)} for run in (got, plain))
        require_same(harness, inputs, mine, theirs, f"with skip={expert} (its entry is left out)", "without skip")
    elif not route.has_rows or not tensor.has_rows:
        harness.seen.append(Diagnostic(None, f"skip does not check `{name}`, which may depend on it", explains=False))
    if not route.has_rows or not tensor.has_rows or inputs.is_large or not inputs.rows:
        return
    ids = inputs.tensors[route.name].decode().reshape(inputs.rows, -1)
    others = np.flatnonzero((ids != harness.case.skip + harness.kernel.first_expert(inputs.values)).all(axis=1))
    mine, theirs = (inputs.rows_of({name: run[name]}, others) for run in (got, plain))
    require_same(harness, inputs.take(others), mine, theirs, f"with skip={harness.case.skip}", "without skip")


SKIP = Check(
    "skip",
    3,
    skip_cases,
    skip,
    cost=6,
    compares=Compares.PARTLY,
    vacuous_because="no output has the routing input's dims",
)
