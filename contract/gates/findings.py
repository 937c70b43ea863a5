"""What examining one case can come to."""

from dataclasses import dataclass
from typing import Any, Literal

from contract.cases.case import Case


class Violation(Exception):
    """The kernel broke the running check."""

    def __init__(self, message: str, *, picture: str = "", is_comparison: bool = False) -> None:
        super().__init__(message)
        self.picture, self.is_comparison = picture, is_comparison


class NotRun(Exception):
    """This case cannot be examined here. The message says why."""


@dataclass(frozen=True)
class Finding:
    check: str
    case: Case
    message: str
    during: str
    """The check whose case it was. `guards`, `inputs` and `repeat` also watch the launches of the others."""
    cause: str = "result"
    """result, launch, crash or timeout."""
    is_comparison: bool = False
    """Two runs differ, which means nothing if the kernel differs from itself."""
    picture: str = ""
    resized: Case | None = None
    """What was run in place of the case, if the check had to choose another size."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["held", "toothless", "failed", "declined", "not run", "no compile", "cannot run", "error"]
    """toothless: no output could have failed. declined: the launcher raised Refused."""
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    remarks: tuple[str, ...] = ()
    fingerprint: str = ""
    """Of the outputs, where the case is for the digest or for an option."""
    inputs_fingerprint: str = ""
    answer: Any = None
    launches: str = ""
    """Their entries and sizes, where the case is for an option."""
    consulted: tuple[str, ...] = ()
    """The params that the reference or the rule takes, where the case is for an option."""
    lacked_memory: bool = False
