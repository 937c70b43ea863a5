"""Calls a kernel's reference and its rule on a run, in blocks of rows that fit in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from contract.cases.batch import Tensors
from contract.cases.inputs import Inputs
from contract.devices.session import FP8_WGMMA_BITS
from contract.errors import NoVerdict
from contract.gates.comparing import describe_pattern, draw_picture, element_in, first_index
from contract.gates.findings import Violation
from contract.gates.formula import Formula, KeptResults, ids_taken, of_one_row
from contract.gates.not_run import NotRun, Why
from contract.numerics import Usage, Verdict, as_plain
from contract.numerics.arrays import module_of, room_factor_of
from contract.numerics.strength import Strength
from contract.spec.functions import Function, user_traceback
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor

BLOCK_ELEMENTS_ON_HOST = 1 << 22
BLOCK_ELEMENTS_ON_GPU = 1 << 26

FAST_SINE = (
    "It would pass with the error of __sinf and __cosf, which grows with the angle and which fast math turns on. "
    "If that is meant, declare `assume: {sin: approx}`."
)
OWN_ANGLES = (
    "If the kernel computes its own frequencies, start the reference's from an interval, as in "
    "`(np.ones_like(x) * base) ** exponents`, so that their error is counted."
)
NARROW_SUMS = f"If the error is that of the FP8 wgmma, `assume: {{sum_bits: {FP8_WGMMA_BITS}}}` allows for it."
ANY_ORDER = "If any order is right, judge this output with a `rule`, and return None for it from the reference."

Block = Callable[[int, Inputs, Tensors], None]


@dataclass
class Accepted:
    """What it means that a run's outputs passed."""

    checked: set[str] = field(default_factory=set)
    """The outputs that could have failed."""
    strengths: dict[str, tuple[Strength, ...]] = field(default_factory=dict)
    """By float output: the reference's, and the rule's where it was probed."""
    remarks: set[str] = field(default_factory=set)

    def add_block(self, tensor: Tensor, verdict: Verdict) -> None:
        self.checked.update([tensor.name] if verdict.checked else [])
        if not tensor.format.is_integer and (strength := verdict.strength()):
            strength = strength.as_one_column() if tensor.has_rows and len(tensor.dims) == 1 else strength
            earlier = self.strengths.get(tensor.name, ())
            others = [each for each in earlier if each.width != strength.width]
            same = [each for each in earlier if each.width == strength.width]
            self.strengths[tensor.name] = (*others, same[0] | strength if same else strength)


def hold_to_reference(
    kernel: Kernel,
    inputs: Inputs,
    outputs: Tensors,
    xp: Any,
    arch: str = "",
    *,
    has_fp8_wgmma: bool = False,
    kept: KeptResults | None = None,
) -> Accepted:
    """Raises Violation for an element outside its interval. `arch` is that of the GPU that gave the outputs.

    `kept` is for this formula on these inputs. It is of use only where they are judged in one block.
    """
    wrong: dict[str, np.ndarray] = {}
    first_wrong: dict[str, str] = {}
    usage = kept.usage if kept else Usage()
    accepted = Accepted(remarks=usage.remarks)

    def examine(first_row: int, block: Inputs, got: Tensors) -> None:
        formula = Formula(kernel, block, xp, arch, usage, kept if kept and block is inputs else KeptResults())
        for name, verdict in formula.verdicts(got):
            accepted.add_block(kernel.outputs[name], verdict)
            if verdict.wrong is not None:
                offset = inputs.batch.first_entry(kernel.outputs[name], inputs.values, first_row)
                mask = wrong.setdefault(name, np.zeros(outputs[name].shape, bool))
                mask[offset : offset + len(verdict.wrong)] = verdict.wrong
                index = first_index(verdict.wrong)
                element = element_in(inputs, name, (index[0] + offset, *index[1:]))
                first_wrong.setdefault(name, f"{element}: {verdict.explain(index)}")

    # Each block decodes the weights again.
    block = BLOCK_ELEMENTS_ON_HOST if xp is np else BLOCK_ELEMENTS_ON_GPU * room_factor_of(xp)
    _in_blocks(kernel, inputs, outputs, examine, block)
    for name, mask in wrong.items():
        pattern = describe_pattern(mask, kernel.outputs[name], inputs)
        hints = (
            [FAST_SINE] if usage.has_strict_sine and _passes_with_fast_sine(kernel, inputs, outputs, xp, arch) else []
        )
        hints += [OWN_ANGLES] if usage.has_strict_sine and not hints else []
        hints += [NARROW_SUMS] if has_fp8_wgmma and usage.fewest_sum_bits > FP8_WGMMA_BITS else []
        hints += [ANY_ORDER] if name in kernel.unordered else []
        raise Violation("\n".join([first_wrong[name], pattern, *hints]), picture=draw_picture(mask))
    return accepted


def _passes_with_fast_sine(kernel: Kernel, inputs: Inputs, outputs: Tensors, xp: Any, arch: str) -> bool:
    try:
        hold_to_reference(replace(kernel, assume=kernel.assume | {"sin": "approx"}), inputs, outputs, xp, arch)
    except (Violation, NotRun):
        return False
    return True


def hold_to_rule(kernel: Kernel, rule: Function, inputs: Inputs, outputs: Tensors) -> set[str]:
    """Raises Violation if the rule's assertions fail. Returns the outputs that it takes."""
    before = {f"{name}_before": name for name in kernel.inputs if name in kernel.outputs}
    names = rule.wants([*inputs.values, *inputs.tensors, *outputs, *before])

    def examine(first_row: int, block: Inputs, got: Tensors) -> None:
        tensors = block.tensors | got | {alias: block.tensors[name] for alias, name in before.items()}
        arrays = {name: as_plain(tensors[name].to_host()) for name in names if name in tensors}
        offered = block.values | of_one_row(block, arrays)
        where = f" (in the block of rows from {first_row:,})" if first_row else ""
        where = f" (in row {first_row:,})" if kernel.ragged else where
        try:
            with np.errstate(all="ignore"):
                result = rule.call(offered)
        except AssertionError as error:
            raise Violation(f"the rule {rule} does not hold{where}:\n{user_traceback(error)}") from None
        except (NoVerdict, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            # A control's rule has read the clean kernel's outputs; and a wild index is the kernel's doing.
            gets_indices = any(got[name].format.is_integer for name in names if name in got)
            if kernel.is_control or (isinstance(error, IndexError) and gets_indices):
                raise Violation(f"the rule {rule} cannot read the outputs:\n{user_traceback(error)}") from None
            raise rule.where.error(f"the rule {rule} raised:\n{user_traceback(error)}") from None
        if result is not None and not (isinstance(result, bool) or getattr(result, "dtype", None) == np.bool_):
            raise rule.where.error(
                f"the rule {rule} returns a {type(result).__name__}; a rule asserts, and a formula goes in `reference`"
            )
        if result is not None and not np.all(result):
            raise Violation(f"the rule {rule} returned false{where}")

    _in_blocks(kernel, inputs, outputs, examine, 8 * BLOCK_ELEMENTS_ON_HOST)
    return {name for name in names if name in outputs and 0 not in outputs[name].shape}


def scalars_in_formula(kernel: Kernel) -> tuple[str, ...]:
    """The dims and params that the reference or the rule takes."""
    scalars = [*kernel.shapes[0], *kernel.params]
    offered = [*scalars, *kernel.tensors, *(f"{name}_before" for name in kernel.inputs)]
    taken = {name for function in (kernel.reference, kernel.rule) if function for name in function.wants(offered)}
    return tuple(name for name in scalars if name in taken)


def _in_blocks(kernel: Kernel, inputs: Inputs, outputs: Tensors, examine: Block, block_elements: int) -> None:
    may_split = len(kernel.row_outputs) == len(kernel.outputs)
    with_rows = [*outputs.values(), *(t for name, t in inputs.tensors.items() if kernel.inputs[name].has_rows)]
    blocks = math.ceil(max(math.prod(tensor.shape) for tensor in with_rows) / block_elements) if may_split else 1
    done, size = 0, 1 if kernel.ragged else math.ceil(inputs.rows / max(blocks, 1))
    while inputs.rows or not kernel.ragged:
        rows = slice(done, min(done + size, inputs.rows))
        try:
            if size == inputs.rows:
                examine(0, inputs, outputs)
            else:
                examine(done, inputs.take(rows), inputs.rows_of(outputs, rows))
        except MemoryError as error:
            if size <= 1 or not may_split:
                raise NotRun(Why.REFERENCE_TOO_LARGE) from error
            size //= 2
            continue
        done = rows.stop
        if done >= inputs.rows:
            return


def plain_results(kernel: Kernel, inputs: Inputs) -> dict[str, Any]:
    """The reference in float64, with no intervals. One that takes the kernel's own ids, or a row, gives nothing."""
    if ids_taken(kernel) or kernel.ragged:
        return dict.fromkeys(kernel.outputs)
    return Formula(replace(kernel, tolerance={"atol": 0.0}), inputs, np).results({})


def array_module(outputs: Tensors) -> Any:
    return module_of(*(part for output in outputs.values() for part in output.parts.values()))
