"""The SUMMARY line. Its words do not change with the counts, so that a script can read it."""

from collections import Counter
from collections.abc import Iterable

from contract.devices.machine import EMULATED_ARCH
from contract.gates.results import CheckStatus, ControlStatus, Report
from contract.spec.targets import HOPPER, capability

EXPECTED_CHECKS = ("bound", "race", "rows", "permute", "over_cap", "wide", "limits")
"""A reader takes these for granted. The others apply only where the contract asks for them, or rules them out."""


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
    reused = set(report.reused)
    counts = {
        "kernels reused": sum(kernel.label in reused for kernel in report.kernels),
        "controls reused": sum(control.label in reused for control in report.controls),
        "kernels not run": kernels[CheckStatus.NOT_RUN],
        "cases not run": sum(sum(kernel.cases_not_run.values()) for kernel in report.kernels),
        "controls not run": controls[ControlStatus.NOT_RUN],
        "cases refused by a launcher": sum(kernel.cases_refused for kernel in report.kernels),
    }
    parts += [f"{number} {what}" for what, number in counts.items() if number]
    checks = {status: report.checks_with(status) for status in CheckStatus}
    also_run = _distinct(k.also_run_as for k in report.kernels)
    older = _distinct(k.older_rounding for k in report.kernels)
    named = {
        "waived checks": checks[CheckStatus.WAIVED],
        "vacuous checks": checks[CheckStatus.VACUOUS],
        "assumptions": [pair for kernel in report.kernels for pair in _pairs(kernel.assume)],
        "stated tolerances": [" ".join(_pairs(k.tolerance)) for k in report.kernels if k.tolerance],
        "checks that did not apply": [name for name in checks[CheckStatus.NOT_APPLICABLE] if name in EXPECTED_CHECKS],
        "checks not run": _unrun_checks(report),
        "kernels with a rule and no bound": [k.name for k in report.kernels if not k.has_reference],
        "kernels with a looser bound": [k.name for k in report.kernels if k.allowances],
        "unordered outputs": [f"{k.name}.{name}" for k in report.kernels for name in k.unordered],
        "weak outputs": [f"{k.name}.{name}" for k in report.kernels for name in k.weak],
        "indexed dims not grown": [f"{k.name}.{name}" for k in report.kernels for name in k.ungrown_dims],
        "targets compiled only": _distinct(k.compiled_only for k in report.kernels),
        "more targets emulated, with Hopper's rounding": [target for target in also_run if target not in older],
        "more targets emulated, with older rounding": older,
        "entries not launched": _distinct(map(report.never_launched, report.kernels)),
        "kernels with lines not reached": [k.name for k in report.kernels if k.lines_not_reached],
        "kernels with branches not tried": [k.name for k in report.kernels if k.branches_not_tried],
        "kernels with autotune configs not checked": [k.name for k in report.kernels if k.configs_not_checked],
        "kernels whose autotune configs differ in bits": [k.name for k in report.kernels if k.configs_differ],
    }
    parts += [f"{len(names)} {what} ({', '.join(dict.fromkeys(names))})" for what, names in named.items() if names]
    emulated = [report.environment.get("arch", EMULATED_ARCH), *also_run] if report.backend == "cpu" else []
    parts += unmeasured_rounding(emulated)
    parts += [f"sm_70 {how}"] if (how := report.environment.get("sm_70")) else []
    if report.selection:
        parts.append(f"selected by {' '.join(report.selection)}")
    return " ".join("; ".join(parts).splitlines())


def unmeasured_rounding(emulated: Iterable[str]) -> list[str]:
    """The caveat, if any of these architectures needs it."""
    others = ", ".join(dict.fromkeys(target for target in emulated if capability(target) != HOPPER))
    return [f"tensor-core rounding is measured only for Hopper, and unmeasured for {others}"] if others else []


def _unrun_checks(report: Report) -> list[str]:
    """Of the kernels that pass. What a selection leaves out is named by the selection."""
    if any(option.startswith(("--check", "--case")) for option in report.selection):
        return []
    passing = [kernel for kernel in report.kernels if kernel.status == CheckStatus.PASS]
    return [name for kernel in passing for name, status in kernel.checks.items() if status == CheckStatus.NOT_RUN]


def _distinct(groups: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _pairs(mapping: dict) -> Iterable[str]:
    return (f"{key}={value}" for key, value in mapping.items())
