"""Gate 2, `repeat`: every run gives the same bytes, in any order of blocks and beside any load."""

from contract.cases.case import Case, Origin, SanitizerTool
from contract.cases.shapes import Shapes
from contract.devices.device import Conditions
from contract.gates.checks.streams import STREAMS
from contract.gates.comparing import require_same
from contract.gates.harness import Harness
from contract.gates.tasks import Check


def repeat_cases(shapes: Shapes) -> list[Case]:
    crowded = [shapes.busy(case) for case in shapes.main] + shapes.options_at_many_rows
    cases = [*shapes.cancelling([*shapes.declared, *crowded]), *shapes.everywhere]
    return cases


def repeat(harness: Harness) -> bool:
    harness.may_compare = True
    inputs = harness.inputs()
    first = harness.run(inputs)
    if harness.case.sanitizer:
        return True  # a race is seen in the run itself
    is_main = harness.case.pattern == "cancelling" or harness.case.origin is Origin.SHAPE
    reruns = (8 if is_main else 2) if harness.device.is_gpu else (3 if is_main else 1)
    for schedule in range(1, reruns + 1):
        again = harness.run(inputs, Conditions(schedule=schedule))
        how = "beside a competing load" if harness.device.is_gpu else "with its blocks and warps in another order"
        require_same(harness, inputs, again, first, f"in a second run, {how}", "in the first")
    return True


REPEAT = Check(
    "repeat", 2, repeat_cases, repeat, cost=10, watches=True, sanitizer=SanitizerTool.RACECHECK, parts=(STREAMS,)
)
