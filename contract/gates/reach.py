"""`wide` on the emulator: an access that goes to the end of a buffer must still do so past 32 bits.

Some blocks of the huge call run on sparse buffers. Whatever looks wrong there counts only if the same blocks of a
smaller call, where no offset can wrap, look right.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.case import Case
from contract.cases.derived import derive, with_usual_scalars
from contract.cases.shapes import shapes_of
from contract.cases.storing import Storage
from contract.cases.wide import SIGNED_LINE, narrowed
from contract.devices.device import Conditions, untouched_bytes
from contract.devices.failures import LaunchFailed, TimedOut
from contract.devices.sampling import MAX_BLOCK_STEPS, Access, InDoubt, Sample, TooMuchWork, share_of
from contract.devices.session import CallRecord
from contract.emulator.results import Reach
from contract.errors import Refused
from contract.gates.findings import NoOwnLaunch, Violation
from contract.gates.harness import Harness
from contract.gates.not_run import NotRun, Why
from contract.numerics import Encoded
from contract.spec.storage import INDEX_KINDS
from contract.spec.tensors import Tensor

MOST_HELD_BYTES = 64 << 20
SMALL_BYTES = 1 << 29
"""No offset into this wraps, even one that counts halves of bytes."""
FIRST_BLOCKS, MORE_BLOCKS, MOST_BLOCKS = 32, 512, 2048
MOST_ODDS = 1e-6
"""That a sample stops short of a line by chance."""


@dataclass(frozen=True)
class _Trial:
    sample: Sample
    failure: Exception | None
    inputs: Tensors

    @property
    def short(self) -> list[Access]:
        return _short(self.sample)

    @property
    def has_passed_the_line(self) -> bool:
        return any(each.size > SIGNED_LINE and _last_line(each) < each.end for each in self.sample.reaches.values())


def require_full_reach(harness: Harness) -> None:
    planned = harness.executor.launch_count(harness.case.values)

    def sampled(blocks: int) -> _Trial:
        return _try(harness, harness.case, Sample(MOST_HELD_BYTES, blocks, planned_launches=planned))

    huge = sampled(FIRST_BLOCKS)
    if not huge.failure and huge.sample.partial and (huge.short or not huge.has_passed_the_line):
        huge = sampled(MORE_BLOCKS)
    is_open = _may_have_stopped_by_chance(harness, huge)
    if is_open:  # few blocks of a gather touch its input, and which ones depends on the compiler
        huge = sampled(MOST_BLOCKS)
        is_open = _may_have_stopped_by_chance(harness, huge)
    if is_open or huge.sample.is_in_doubt or not huge.has_passed_the_line:
        raise NotRun(Why.SAMPLE_SAYS_NOTHING)


def _may_have_stopped_by_chance(harness: Harness, huge: _Trial) -> bool:
    """Compares with a smaller call, and raises what is certain to be wrong only in the huge one."""
    if not huge.failure and not huge.short:
        return False
    kernel, case = harness.kernel, harness.case
    smaller = narrowed(shapes_of(kernel, case.seed), case, SMALL_BYTES)
    if smaller is None:
        raise NotRun(Why.SAMPLE_SAYS_NOTHING)
    focus = kernel.stored.tensors[case.focus]
    ratio = focus.total_bytes(case.values) / focus.total_bytes(smaller.values)
    same_blocks = Sample(int(MOST_HELD_BYTES / ratio), huge.sample.blocks, {*huge.sample.partial})
    try:
        small = _try(harness, smaller, same_blocks, huge.inputs)
    except Refused:
        raise NotRun(Why.SAMPLE_SAYS_NOTHING) from None
    if small.failure:
        raise NotRun(Why.SAMPLE_SAYS_NOTHING)
    sizes = ", ".join(f"{name}={size:,}" for name, size in smaller.dims.items() if size != case.dims[name])
    if isinstance(huge.failure, TimedOut) and small.sample.most_steps * ratio * 4 > MAX_BLOCK_STEPS:
        raise NotRun(Why.SAMPLE_TOO_SLOW)
    if huge.failure:
        raise type(huge.failure)(f"{huge.failure}\nit does not happen at {sizes}")
    suspects = _suspects(huge.sample, small.sample, ratio)
    for access in [access for access, is_certain in suspects.items() if is_certain]:
        reach = huge.sample.reaches[access]
        raise Violation(
            f"an access of {access.entry}{f', at {reach.source},' if reach.source else ''} goes no further than byte "
            f"{reach.end:,} of `{access.buffer}`, which has {reach.size:,}; at {sizes} it goes to the end\n"
            "an offset or a count wraps at 32 bits: widen it before the multiplication"
        )
    return bool(suspects)


def _suspects(huge: Sample, small: Sample, ratio: float) -> dict[Access, bool]:
    """The instructions that stop short only in the huge call, and for each whether chance is ruled out."""
    found, short = {}, _short(huge)
    for access in short:
        reach, before = huge.reaches[access], small.reaches.get(access)
        line = _last_line(reach) / reach.size
        if before is None or share_of(before) <= (1 + line) / 2:
            continue
        growth = huge.launched[access.entry] / small.launched[access.entry]
        has_grown = growth > 0.9 * ratio
        # Where a grid stops growing and its blocks loop, the code before the loop falls behind, and the loop does not.
        same = {each for each in huge.reaches if (each.entry, each.buffer) == (access.entry, access.buffer)}
        is_comparable = has_grown or same <= set(short) or (growth == 1 and _ends_at_a_line(reach))
        last = small.of_last_block.get(access)
        if not huge.partial or (has_grown and last and share_of(last) > 0.999 and access in huge.of_last_block):
            found[access] = True
        elif is_comparable:
            found[access] = _ends_at_a_line(reach) or line**reach.blocks < MOST_ODDS
    return found


def _short(sample: Sample) -> list[Access]:
    return [
        access
        for access, reach in sample.reaches.items()
        if reach.size > SIGNED_LINE and reach.end <= _last_line(reach)
    ]


def _last_line(reach: Reach) -> int:
    """The last power of two in its buffer. An offset that wraps gets no further."""
    return 1 << (reach.size - 1).bit_length() - 1


def _ends_at_a_line(reach: Reach) -> bool:
    """As a loop does that goes through the whole buffer and wraps."""
    return reach.end > SIGNED_LINE * 0.99 and reach.end > 0.995 * 2 ** math.ceil(math.log2(reach.end))


def _try(harness: Harness, case: Case, sample: Sample, huge_inputs: Tensors | None = None) -> _Trial:
    sample.by_line = harness.launcher.compiles_variants
    conditions, record = Conditions(fill=0, sample=sample), CallRecord()
    values = with_usual_scalars(harness.kernel, case.values)
    harness.state.has_large = True
    failure: Exception | None = None
    inputs = _inputs(harness, case, values, conditions, huge_inputs or {})
    try:
        harness.executor.run(values, inputs, conditions, record, large=True)
    except LaunchFailed as error:
        failure = type(error)(str(error))
    except TooMuchWork:
        raise NotRun(Why.SAMPLE_TOO_SLOW) from None
    except InDoubt:
        raise NotRun(Why.SAMPLE_SAYS_NOTHING) from None
    finally:
        harness.device.take_coverage()
    if harness.launcher.may_launch_nothing and not record.launches and not failure:
        raise NoOwnLaunch
    stray = next((Violation(each.message) for each in record.seen if each.check == "guards"), None)
    return _Trial(sample, stray or failure, inputs)


def _inputs(harness: Harness, case: Case, values: dict, conditions: Conditions, huge_inputs: Tensors) -> Tensors:
    """Those that are small enough hold their usual values, since ids and positions steer the addresses."""
    kernel = harness.kernel

    def is_held(tensor: Tensor) -> bool:
        return not conditions.is_sparse(tensor.total_bytes(values))

    held = {name: tensor for name, tensor in kernel.inputs.items() if is_held(kernel.stored.inputs[name])}
    tensors = dict(harness.state.maker.make(replace(kernel, inputs=held, skip=None), case).tensors)
    for name in [name for name in held if name in huge_inputs and huge_inputs[name].shape == tensors[name].shape]:
        tensors[name] = _at_the_same_shares(held[name], huge_inputs[name], harness.case.values, values) or tensors[name]
    if kernel.ragged:
        can_store = all(is_held(each) for each in kernel.stored.inputs.values() if each.values.kind in INDEX_KINDS)
        if not can_store:
            raise NotRun(Why.SAMPLE_SAYS_NOTHING)
        kernel, tensors = kernel.stored, Storage(kernel, values, tensors).inputs()
    for name, tensor in kernel.derived.items():
        assert tensor.values.function is not None
        sources = kernel.tensors.keys() & tensor.values.function.wants(
            [*kernel.inputs, *kernel.derived, *values, "shape"]
        )
        if is_held(tensor) and sources <= tensors.keys():
            tensors[name] = derive(tensor, values, tensors)
    given = kernel.inputs | kernel.derived
    return {name: tensors.get(name) or _zeros(tensor, values) for name, tensor in given.items()}


def _at_the_same_shares(tensor: Tensor, ids: Encoded, huge: dict, small: dict) -> Encoded | None:
    """Positions drawn afresh would send an instruction that sees few of them to another part of its buffer."""
    kind, arguments = tensor.values.kind, tensor.values.arguments
    if kind not in ("index", "integers", "route") or tensor.values.option("first", huge, 0):
        return None
    before, after, places = arguments[-1](huge), arguments[-1](small), ids.decode()
    return tensor.format.encode(np.where(places < 0, places, places * after // before)) if after < before else None


def _zeros(tensor: Tensor, values: dict) -> Encoded:
    shape, sizes = tensor.shape(values), tensor.part_bytes(values)
    parts = {
        name: (untouched_bytes(sizes[name]) if sizes[name] else np.zeros(0, np.uint8))
        .view(part.dtype)
        .reshape(part.shape)
        for name, part in tensor.format.layout(shape).items()
    }
    return Encoded(tensor.format, shape, parts)
