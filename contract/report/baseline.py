"""Which kernels' bits changed since an earlier report."""

from pathlib import Path
from typing import Any

from contract.backends.probe import Machine
from contract.errors import NoVerdict, short_path
from contract.report.results import Report
from contract.report.stored import read_report


def read_baseline(file: Path, machine: Machine, seed: int) -> dict[str, Any]:
    """Refuses, before any work is done, a report whose digests could differ for another reason than the code."""
    data = read_report(file)
    arch = data.get("environment", {}).get("arch")
    if (data.get("backend"), arch) != (machine.backend, machine.arch):
        raise NoVerdict(
            f"{short_path(file)}: the baseline was made on {data.get('device', data.get('backend'))}, and this run "
            f"is on {machine}; bits can only be compared on the same kind of device"
        )
    if data.get("seed") != seed:
        raise NoVerdict(f"{short_path(file)}: the baseline used another seed; pass --seed {data.get('seed')}")
    return data | {"file": short_path(file)}


def compare_with_baseline(report: Report, baseline: dict[str, Any]) -> dict[str, Any]:
    before = {f"{kernel['set']}/{kernel['name']}": kernel for kernel in baseline["kernels"]}
    groups: dict[str, list[str]] = {"identical": [], "changed": [], "new": [], "not_comparable": []}
    for kernel in report.kernels:
        old = before.pop(kernel.label, None)
        if old is None:
            group = "new"
        elif not kernel.digest or not old.get("digest") or old.get("inputs_digest") != kernel.inputs_digest:
            group = "not_comparable"
        else:
            group = "identical" if old["digest"] == kernel.digest else "changed"
        groups[group].append(kernel.label)
    return {"file": baseline["file"], **groups, "not_in_this_run": list(before)}


def baseline_counts(baseline: dict[str, Any]) -> str:
    extra = [f", {len(baseline[key])} {key.replace('_', ' ')}" for key in ("new", "not_comparable") if baseline[key]]
    return f"{len(baseline['identical'])} bit-identical, {len(baseline['changed'])} changed{''.join(extra)}"


def baseline_lines(report: Report) -> list[str]:
    if report.baseline is None:
        return []
    words = {
        "changed": "bits changed",
        "new": "new",
        "not_comparable": "not comparable (other inputs, or no digest)",
        "not_in_this_run": "not in this run",
    }
    lines = [f"{word}: {', '.join(report.baseline[key])}" for key, word in words.items() if report.baseline[key]]
    return [f"against the baseline {report.baseline['file']}: {baseline_counts(report.baseline)}", *lines]
