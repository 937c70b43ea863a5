"""The ways in which a launch can go wrong, the same on every backend."""

from dataclasses import dataclass
from typing import ClassVar


class LaunchFailed(Exception):
    cause: ClassVar[str]
    """What a control's `by` must say for this to count."""


class LaunchRefused(LaunchFailed):
    cause = "launch"


class Crashed(LaunchFailed):
    cause = "crash"


class ContextLost(Crashed):
    """A crash after which the process cannot use the GPU again."""


class CaptureFailed(LaunchRefused):
    """It leaves the libraries in the middle of a capture, so the process cannot go on either."""


class TimedOut(LaunchFailed):
    cause = "timeout"


class CannotRun(Exception):
    """This backend cannot run the kernel at all."""


class CannotRehearse(Exception):
    """The launches cannot be known without running them. The message says why."""


@dataclass(frozen=True)
class Sighting:
    """Something seen while a launch ran. It fails `check`; with none, it is a remark for the author."""

    check: str | None
    message: str
    explains: bool = True
    """Whether it may be the cause of another check's failure."""
