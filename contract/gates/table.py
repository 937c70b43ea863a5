"""Every check, as one row: its gate, its cases, and how one case is examined."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from contract.cases import scale as scale_cases
from contract.cases.case import Case, distinct
from contract.cases.shapes import Shapes, shapes_of
from contract.gates import identity, reference, scale, untouched
from contract.gates.harness import Harness
from contract.spec.model import Kernel

GATES = {1: "reference", 2: "identity", 3: "untouched", 4: "scale"}
DIGEST = "digest"


@dataclass(frozen=True)
class Check:
    name: str
    gate: int
    list_cases: Callable[[Shapes], list[Case]]
    examine: Callable[[Harness], bool]
    """Raises Violation, or returns whether the case could have failed."""
    compares: Literal["no", "partly", "only"] = "no"
    """Whether it compares the bytes of two runs, which needs `repeat` to hold."""
    launches: bool = True

    def cases(self, kernel: Kernel, seed: int) -> list[Case]:
        return distinct(self.list_cases(shapes_of(kernel, seed)))


CHECKS = {
    check.name: check
    for check in (
        Check("bound", 1, reference.bound_cases, reference.within_intervals),
        Check("exact", 1, reference.exact_cases, reference.within_intervals),
        Check("extremes", 1, reference.extreme_cases, reference.within_intervals),
        Check("nonfinite", 1, reference.nonfinite_cases, reference.within_intervals),
        Check("repeat", 2, identity.repeat_cases, identity.repeat),
        Check("rows", 2, identity.rows_cases, identity.rows, compares="only"),
        Check("permute", 2, identity.permute_cases, identity.permute, compares="only"),
        Check("same_as", 2, identity.same_as_cases, identity.same_as, compares="only"),
        Check("skip", 3, untouched.skip_cases, untouched.skip, compares="partly"),
        Check("guards", 3, untouched.tour, untouched.guards),
        Check("inputs", 3, untouched.inputs_cases, untouched.inputs_unchanged),
        Check("written", 3, untouched.written_cases, untouched.written, compares="partly"),
        Check("over_cap", 4, scale_cases.over_cap_cases, scale.over_cap, compares="partly"),
        Check("wide", 4, scale_cases.wide_cases, scale.wide, compares="only"),
        Check("limits", 4, scale.limits_cases, scale.limits, launches=False),
    )
}
WATCHERS = ("guards", "inputs", "repeat")
"""These also fail on what is sighted in another check's launches."""


def _digest_cases(shapes: Shapes) -> list[Case]:
    cases = [*shapes.declared, *shapes.options_at_many_rows]
    return [*cases, *(identity.telling(shapes.kernel, case) for case in cases)]


def _take_fingerprint(harness: Harness) -> bool:
    inputs = harness.inputs()
    harness.fingerprint = harness.fingerprint_of(harness.run(inputs))
    harness.inputs_fingerprint = harness.fingerprint_of(inputs.tensors)
    return True


STEPS = CHECKS | {DIGEST: Check(DIGEST, 0, _digest_cases, _take_fingerprint)}
"""What a worker can be asked to do: the checks, and hashing the outputs for the report."""
