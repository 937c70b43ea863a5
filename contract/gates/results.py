"""A run's verdicts as plain records. The JSON report is these, field for field."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

REPORT_VERSION = 1


class CheckStatus(StrEnum):
    """A kernel's own status is one of the first three."""

    PASS = "pass"
    FAIL = "fail"
    NOT_RUN = "not run"
    KNOWN = "known"
    WAIVED = "waived"
    VACUOUS = "vacuous"
    NOT_APPLICABLE = "n/a"


class ControlStatus(StrEnum):
    RED = "red"
    MISSED = "missed"
    NOT_RUN = "not run"


@dataclass
class Failure:
    check: str
    message: str
    case: str = ""
    rerun: str = ""
    picture: str = ""
    smallest: str = ""
    """The case after shrinking."""
    reproducer: str = ""
    replay: str = ""
    known: str | None = None
    """The contract's reason, where this is a known finding."""
    stopped_by: str | None = None
    """The check whose failure has the same cause, and is the one to read."""


@dataclass
class KernelResult:
    set: str
    name: str
    status: CheckStatus
    digest: str | None
    checks: dict[str, CheckStatus]
    inputs_digest: str | None = None
    """Of the inputs behind `digest`. Two digests can be compared only where these agree."""
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cases_run: int = 0
    cases_not_run: dict[str, int] = field(default_factory=dict)
    """How many, by reason."""
    cases_refused: int = 0
    assume: dict[str, Any] = field(default_factory=dict)
    tolerance: dict[str, float] | None = None
    sources: dict[str, str] = field(default_factory=dict)
    """SHA-256 of each file, by its path from the contract."""
    unordered: dict[str, str] = field(default_factory=dict)
    has_reference: bool = True
    allowances: list[str] = field(default_factory=list)
    """What the bound allowed beyond fp32's own error and `assume`."""
    resolution: dict[str, float | None] = field(default_factory=dict)
    """By float output, the least relative error that gate 1 would have caught. None if it would catch none."""
    weak: list[str] = field(default_factory=list)
    ungrown_dims: list[str] = field(default_factory=list)
    """Those that an input indexes and `wide` may not grow."""
    also_run_as: list[str] = field(default_factory=list)
    """The targets whose own code was emulated too."""
    older_rounding: list[str] = field(default_factory=list)
    """Of those, the ones whose code was run as that of a GPU before Hopper."""
    compiled_only: list[str] = field(default_factory=list)
    """The targets whose own code was not run."""
    lines_not_reached: list[str] = field(default_factory=list)
    entries_launched: list[str] = field(default_factory=list)
    entries_not_launched: list[str] = field(default_factory=list)
    branches_not_tried: list[str] = field(default_factory=list)
    configs_checked: list[str] = field(default_factory=list)
    """Autotune configs, each after its kernel's name."""
    configs_not_checked: list[str] = field(default_factory=list)
    """Those that an autotuner could pick at some size, and that gate 1 never ran."""
    configs_differ: bool = False
    """Whether two of them give other bits, so that the outputs depend on the autotuner's timings."""

    @property
    def label(self) -> str:
        return f"{self.set}/{self.name}"


@dataclass
class ControlResult:
    set: str
    name: str
    status: ControlStatus
    of: str
    expect: str
    detail: str

    @property
    def label(self) -> str:
        return f"{self.set}/{self.name}"


@dataclass
class Report:
    backend: str
    device: str
    seed: int
    selection: list[str]
    """The options that left part of a set unchecked."""
    kernels: list[KernelResult]
    controls: list[ControlResult]
    environment: dict[str, str] = field(default_factory=dict)
    baseline: dict[str, Any] | None = None
    shard: dict[str, Any] | None = None
    """Its `index` and `count`, and the whole run's `sources` and `order` of kernels and controls."""
    reused: list[str] = field(default_factory=list)
    """The kernels and controls whose results `--changed` took from an earlier run."""

    def checks_with(self, status: CheckStatus) -> list[str]:
        return [name for kernel in self.kernels for name, each in kernel.checks.items() if each == status]

    def never_launched(self, kernel: KernelResult) -> list[str]:
        """Kernels that share a launcher each take their own path through it, so the whole set counts."""
        if not kernel.entries_not_launched:
            return []
        launched = {name for each in self.kernels if each.set == kernel.set for name in each.entries_launched}
        return [name for name in kernel.entries_not_launched if name not in launched]

    @property
    def limit_problems(self) -> int:
        return self.checks_with(CheckStatus.FAIL).count("limits")

    @property
    def exit_code(self) -> int:
        statuses = {kernel.status for kernel in self.kernels} | {control.status for control in self.controls}
        if statuses & {CheckStatus.FAIL, ControlStatus.MISSED} or self.limit_problems:
            return 1
        return 2 if any(kernel.status == CheckStatus.NOT_RUN for kernel in self.kernels) else 0
