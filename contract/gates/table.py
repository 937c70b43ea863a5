"""Every check, as one row: its gate, its cases, and how one case is examined."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from contract.cases import scale as scale_cases
from contract.cases.case import Case, distinct
from contract.cases.shapes import Shapes, shapes_of
from contract.gates import identity, measures, reference, scale, timing, untouched
from contract.gates.harness import Harness
from contract.spec.model import Kernel

GATES = {1: "reference", 2: "identity", 3: "untouched", 4: "scale"}
DIGEST, CODE, INPUTS, USUAL = "digest", "code", "input bytes", "usual tests"
BUILD, TIMES, REST = "build", "times", "rest"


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


STEPS = CHECKS | {
    step.name: step
    for step in (
        Check(DIGEST, 0, measures.digest_cases, measures.take_digest),
        Check(CODE, 0, measures.first_case, measures.take_code, launches=False),
        Check(INPUTS, 0, measures.first_case, measures.take_inputs),
        Check(USUAL, 0, measures.usual_case, measures.take_usual_tests),
        Check(BUILD, 0, measures.first_case, timing.take_build, launches=False),
        Check(TIMES, 0, lambda shapes: shapes.served, timing.take_times),
        Check(REST, 0, measures.first_case, lambda harness: True, launches=False),  # a small case frees large buffers
    )
}
"""Everything that a worker can be asked to do."""
