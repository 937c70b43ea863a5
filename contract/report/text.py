"""The words of a report, as plain lines. The terminal, the log, the receipt and pytest all use them."""

import textwrap
from collections import Counter

from contract.gates.checks import CHECKS
from contract.gates.results import CheckStatus, ControlResult, ControlStatus, Failure, KernelResult, Report


def kernel_line(kernel: KernelResult) -> str:
    others = {
        status: [name for name, each in kernel.checks.items() if each == status]
        for status in (CheckStatus.FAIL, CheckStatus.KNOWN, CheckStatus.WAIVED, CheckStatus.VACUOUS)
    }
    stopped = [failure.check for failure in kernel.failures if failure.stopped_by]
    others[CheckStatus.FAIL] = [name for name in others[CheckStatus.FAIL] if name not in stopped]
    details = [f"{status}: {', '.join(names)}" for status, names in others.items() if names]
    details[1:1] = [f"stopped: {', '.join(stopped)}"] if stopped else []
    if any(failure.check == "compile" for failure in kernel.failures):
        details = ["does not compile"]
    word = (
        "LIMITS" if kernel.status == CheckStatus.PASS and kernel.checks["limits"] == CheckStatus.FAIL else kernel.status
    )
    return f"{word.replace('fail', 'FAIL'):<8}{kernel.label}  ({'; '.join([f'{kernel.cases_run} cases', *details])})"


def control_line(control: ControlResult) -> str:
    return f"{control.status.replace('missed', 'MISSED'):<8}{control.label}  (control for {control.expect})"


def result_line(result: KernelResult | ControlResult, *, is_reused: bool) -> str:
    return (kernel_line(result) if isinstance(result, KernelResult) else control_line(result)) + "  reused" * is_reused


def failure_text(kernel: KernelResult, failure: Failure) -> str:
    word = "KNOWN" if failure.known else "LIMIT" if failure.check == "limits" else "FAIL"
    title = f"{word} {kernel.label}"
    if failure.check in CHECKS:
        title += f": {failure.check} (gate {CHECKS[failure.check].gate})"
    stopped = [each.check for each in kernel.failures if each.stopped_by == failure.check]
    lines = [
        failure.known and f"known: {failure.known}",
        failure.case and f"case: {failure.case}",
        failure.message,
        not failure.known and failure.picture,
        stopped and f"the same cause stopped {', '.join(stopped)}",
        failure.rerun and f"rerun: {failure.rerun}",
        failure.smallest not in ("", failure.case) and f"smallest failing case: {failure.smallest}",
        failure.replay and f"replay: {failure.replay}",
    ]
    return f"{title}\n{_indented(*(line for line in lines if isinstance(line, str) and line))}"


def kernel_failures(kernel: KernelResult) -> list[str]:
    """One fault often fails several checks. Each that may have a cause of its own is told, and the first is drawn."""
    texts = []
    for position, failure in enumerate(each for each in kernel.failures if not each.stopped_by):
        shown = failure if position == 0 else Failure(**{**vars(failure), "picture": ""})
        texts.append(failure_text(kernel, shown))
    return texts


def missed_text(control: ControlResult) -> str:
    return f"MISSED {control.label}: a control of {control.of}, for {control.expect}\n{_indented(control.detail)}"


def findings(report: Report) -> list[str]:
    """Everything that needs action."""
    texts = [text for kernel in report.kernels for text in kernel_failures(kernel)]
    return texts + [missed_text(control) for control in report.controls if control.status == ControlStatus.MISSED]


def notes(report: Report) -> list[str]:
    lines = []
    for kernel in report.kernels:
        unused = [f"no case launched {', '.join(names)}"] if (names := report.never_launched(kernel)) else []
        lines += [f"{kernel.label}: {note}" for note in [*kernel.notes, *unused]]
    return lines


def not_run_line(count: int, reason: str) -> str:
    return f"not run: {count} case{'s' * (count != 1)} ({reason})"


def not_run(report: Report) -> list[str]:
    reasons = sum((Counter(kernel.cases_not_run) for kernel in report.kernels), Counter[str]())
    lines = [not_run_line(count, reason) for reason, count in reasons.items()]
    lines += [f"{k.label}: its launcher refused {k.cases_refused} cases" for k in report.kernels if k.cases_refused]
    return lines + [
        f"the control {c.label} was not run: {c.detail}" for c in report.controls if c.status == ControlStatus.NOT_RUN
    ]


def _indented(*texts: str) -> str:
    return textwrap.indent("\n".join(texts), "  ")
