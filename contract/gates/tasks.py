"""What a worker can be asked to do with a case: a check, or a query that judges nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic

from contract.cases.case import Case, SanitizerTool, Variation, distinct
from contract.cases.shapes import Shapes, shapes_of
from contract.gates.findings import Answer, Outcome, Status
from contract.gates.harness import Harness
from contract.spec.model import Kernel


@dataclass(frozen=True)
class Part:
    """More cases of a check, which are examined in another way and reported under its name."""

    variation: type[Variation]
    list_cases: Callable[[Shapes], list[Case]]
    examine: Callable[[Harness], bool]
    promise: str
    """What the contract has opted in to. It ends each finding."""


class Compares(Enum):
    """How far a check rests on comparing the bytes of two runs, which needs the kernel to repeat."""

    NO = "no"
    PARTLY = "partly"
    ONLY = "only"


@dataclass(frozen=True)
class Check:
    name: str
    gate: int
    list_cases: Callable[[Shapes], list[Case]]
    """With no cases, the check does not apply to the kernel."""
    examine: Callable[[Harness], bool]
    """Raises Violation or NotRun, or returns whether the case could have failed."""
    cost: int = 100
    """Only the order counts: a mutant meets the cheapest check first."""
    compares: Compares = Compares.NO
    launches: bool = True
    watches: bool = False
    """Whether it also fails on a diagnostic from another check's launches."""
    sanitizer: SanitizerTool | None = None
    vacuous_because: str = "there was nothing to compare"
    parts: tuple[Part, ...] = ()

    def cases(self, kernel: Kernel, seed: int) -> list[Case]:
        shapes = shapes_of(kernel, seed)
        return distinct(self.list_cases(shapes) + [case for part in self.parts for case in part.list_cases(shapes)])

    def run(self, harness: Harness) -> Outcome[None]:
        examine = (self.part_for(harness.case) or self).examine
        return Outcome(Status.HELD if examine(harness) else Status.VACUOUS)

    def part_for(self, case: Case) -> Part | None:
        return next((part for part in self.parts if isinstance(case.variation, part.variation)), None)


@dataclass(frozen=True)
class Query(Generic[Answer]):
    name: str
    answer: Callable[[Harness], Answer]
    launches: bool = True

    def run(self, harness: Harness) -> Outcome[Answer]:
        return Outcome(Status.HELD, answer=self.answer(harness))


@dataclass(frozen=True)
class Job:
    task: Check | Query[Any]
    case: Case
    index: int = 0
    """Its place in a checklist."""

    @property
    def check(self) -> str:
        return self.task.name

    @property
    def needs_gpu(self) -> bool:
        return self.case.needs_gpu and self.task.launches

    @property
    def is_in_gate_1(self) -> bool:
        return isinstance(self.task, Check) and self.task.gate == 1
