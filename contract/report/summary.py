"""The SUMMARY line. Its words do not change with the counts, so that a script can read it."""

from collections import Counter
from collections.abc import Iterable

from contract.gates.results import CheckStatus, ControlStatus, Report


def summary_line(report: Report) -> str:
    kernels = Counter(kernel.status for kernel in report.kernels)
    controls = Counter(control.status for control in report.controls)
    sets = {kernel.set for kernel in report.kernels} | {control.set for control in report.controls}
    count = len(report.kernels)
    head = f"{sets.pop()}: {count} kernels," if len(sets) == 1 else f"{count} kernels:"
    parts = [
        f"SUMMARY {head} {kernels[CheckStatus.PASS]} pass gates 1-4, {kernels[CheckStatus.FAIL]} fail, "
        f"{len(report.checks_with(CheckStatus.KNOWN))} known findings",
        f"{len(report.controls)} controls: {controls[ControlStatus.RED]} red as planted, "
        f"{controls[ControlStatus.MISSED]} missed",
        f"{report.limit_problems} limit problems",
        f"on {report.device}",
    ]
    counts = {
        "kernels not run": kernels[CheckStatus.NOT_RUN],
        "cases not run": sum(sum(kernel.cases_not_run.values()) for kernel in report.kernels),
        "controls not run": controls[ControlStatus.NOT_RUN],
        "cases refused by a launcher": sum(kernel.cases_refused for kernel in report.kernels),
    }
    parts += [f"{number} {what}" for what, number in counts.items() if number]
    named = {
        "waived checks": report.checks_with(CheckStatus.WAIVED),
        "vacuous checks": report.checks_with(CheckStatus.VACUOUS),
        "assumptions": [pair for kernel in report.kernels for pair in _pairs(kernel.assume)],
        "stated tolerances": [" ".join(_pairs(k.tolerance)) for k in report.kernels if k.tolerance],
    }
    parts += [f"{len(names)} {what} ({', '.join(dict.fromkeys(names))})" for what, names in named.items() if names]
    if report.selection:
        parts.append(f"selected by {' '.join(report.selection)}")
    return " ".join("; ".join(parts).splitlines())


def _pairs(mapping: dict) -> Iterable[str]:
    return (f"{key}={value}" for key, value in mapping.items())
