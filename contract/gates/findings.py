"""What examining one case can come to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic, TypeVar

from contract.cases.case import Case
from contract.devices.coverage import Coverage
from contract.devices.failures import Cause
from contract.spec.model import Kernel

Answer = TypeVar("Answer")


class Violation(Exception):
    """The kernel broke the running check."""

    def __init__(self, message: str, *, picture: str = "", is_comparison: bool = False) -> None:
        super().__init__(message)
        self.picture, self.is_comparison = picture, is_comparison


class NoOwnLaunch(Exception):
    """The running check is about the launcher's own kernels, and it launches none."""


@dataclass(frozen=True)
class Finding:
    check: str
    case: Case
    message: str
    during: str
    """The check whose case it was. `guards`, `inputs` and `repeat` also watch the launches of the others."""
    cause: Cause = Cause.RESULT
    is_comparison: bool = False
    """Two runs differ, which means nothing if the kernel differs from itself."""
    picture: str = ""
    resized: Case | None = None
    """What was run in place of the case, if the check had to choose another size."""
    root: str = ""
    """Findings that share this have one cause: the check that saw a stray access or a race, or a launch's error."""
    imported: frozenset[Path] = field(default=frozenset(), compare=False, repr=False)
    """The user's own modules in the worker by then, which a replay may need."""


class Status(StrEnum):
    HELD = "held"
    VACUOUS = "vacuous"
    """It held, and no output could have failed."""
    FAILED = "failed"
    DECLINED = "declined"
    """The launcher raised Refused."""
    NOT_RUN = "not run"
    NOT_APPLICABLE = "n/a"
    """The case is about launches, and only a library has made any."""
    NO_COMPILE = "no compile"
    CANNOT_RUN = "cannot run"
    """This backend cannot run the kernel at all."""
    ERROR = "error"
    """The whole run has no verdict."""


@dataclass(frozen=True)
class Evidence:
    """What a case of gate 1 covered. Taken together, they show an output or an option that nothing tested."""

    checked: frozenset[str] = frozenset()
    """The outputs that could have failed."""
    fingerprint: str = ""
    launches: str = ""
    consulted: tuple[str, ...] = ()
    """The dims and params that the reference or the rule takes."""
    resolution: Mapping[str, Any] = field(default_factory=dict)
    """By float output, how small an error this case would have caught; see resolution.py."""
    allowances: frozenset[str] = frozenset()
    """What the bound allowed beyond fp32's own error and the contract's `assume`."""


@dataclass(frozen=True)
class ConfigEvidence:
    """What became of autotune configs. Each is given with its kernel's name."""

    offered: frozenset[tuple[str, str]] = frozenset()
    taken: frozenset[tuple[str, str]] = frozenset()
    skipped: frozenset[tuple[str, ...]] = frozenset()
    """With the reason too."""
    differ: str = ""
    """Names two whose outputs differ in bits, if any do."""
    suspects: frozenset[frozenset[str]] = frozenset()
    """For each such difference, the kernels that had other configs."""
    tuned_by_batch: frozenset[str] = frozenset()
    """The kernels whose autotune key follows the batch."""

    @staticmethod
    def joined(parts: Sequence["ConfigEvidence"]) -> "ConfigEvidence":
        return ConfigEvidence(
            frozenset().union(*(part.offered for part in parts)),
            frozenset().union(*(part.taken for part in parts)),
            frozenset().union(*(part.skipped for part in parts)),
            next((part.differ for part in parts if part.differ), ""),
            frozenset().union(*(part.suspects for part in parts)),
            frozenset().union(*(part.tuned_by_batch for part in parts)),
        )


@dataclass(frozen=True)
class Outcome(Generic[Answer]):
    status: Status
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    remarks: tuple[str, ...] = ()
    evidence: Evidence = Evidence()
    coverage: Coverage = field(default_factory=Coverage)
    configs: ConfigEvidence = ConfigEvidence()
    answer: Answer | None = None
    """To a query."""
    lacked_memory: bool = False
    needs_a_fresh_worker: bool = False
    entries: frozenset[str] = frozenset()
    """Those of the kernel's own that the job used, where its launches are planned ahead."""


def repeats(kernel: Kernel, findings: Iterable[Finding] = ()) -> bool:
    """Whether two runs of the kernel give the same bytes. If not, no comparison of bytes means anything."""
    return kernel.promises("repeat") and not any((f.check, f.cause) == ("repeat", Cause.RESULT) for f in findings)


def without_numbers(message: str) -> str:
    """One fault gives the same words from case to case, with other sizes in them."""
    return "".join(letter for letter in message if letter.isalpha())
