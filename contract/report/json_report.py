"""The JSON report: writes it, reads it, and joins those of a run's shards into the one that a whole run gives."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from contract.errors import NoVerdict, short_path
from contract.gates.results import REPORT_VERSION, ControlResult, Failure, KernelResult, Report
from contract.report.summary import summary_line


def report_json(report: Report) -> str:
    head = {"version": REPORT_VERSION, "summary": summary_line(report), "exit_code": report.exit_code}
    fields = {key: value for key, value in dataclasses.asdict(report).items() if value or key != "reused"}
    return json.dumps(head | fields, indent=2) + "\n"


def read_versioned(file: Path) -> dict[str, Any]:
    """The report of any command."""
    try:
        data = json.loads(file.read_bytes())
    except OSError as error:
        raise NoVerdict(f"{short_path(file)}: cannot read the report: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise NoVerdict(f"{short_path(file)}: this is not a report written by --json: {error}") from None
    if not isinstance(data, dict) or "version" not in data:
        raise NoVerdict(f"{short_path(file)}: this is not a report written by --json")
    if data["version"] != REPORT_VERSION:
        raise NoVerdict(f"{short_path(file)}: the report has version {data['version']}; upgrade Kernelgate to read it")
    return data


def read_report(file: Path) -> dict[str, Any]:
    data = read_versioned(file)
    kernels = data.get("kernels")
    if not isinstance(kernels, list) or not all(map(_is_kernel, kernels)):
        raise NoVerdict(f"{short_path(file)}: this is not a report written by --json: it lists no kernels")
    if not isinstance(data.setdefault("environment", {}), dict):
        raise NoVerdict(f"{short_path(file)}: this is not a report written by --json: its environment is damaged")
    return data


def _is_kernel(entry: Any) -> bool:
    types = {"set": str, "name": str, "checks": dict}
    return isinstance(entry, dict) and all(isinstance(entry.get(key), type) for key, type in types.items())


def read_shard(file: Path) -> Report:
    name, keys = short_path(file), read_versioned(file).keys()
    for command, key in (("mutate", "mutants"), ("bench", "comparisons")):
        if key in keys:
            raise NoVerdict(f"{name}: this is a report of `kernelgate {command}`; merge joins those of `run --shard`")
    return shard_report(name, read_report(file))


def shard_report(name: str, data: Mapping[str, Any]) -> Report:
    try:
        kernels = [
            KernelResult(**kernel | {"failures": [Failure(**failure) for failure in kernel["failures"]]})
            for kernel in data["kernels"]
        ]
        controls = [ControlResult(**control) for control in data["controls"]]
        fields = {key: data[key] for key in ("backend", "device", "seed", "selection", "environment")}
        reused = list(map(str, data.get("reused", ())))
        shard = data["shard"] and {key: data["shard"][key] for key in ("index", "count", "sources", "order")}
    except (KeyError, TypeError) as error:
        raise NoVerdict(f"{name}: this report is damaged, or from another version of Kernelgate: {error}") from None
    if shard is None:
        raise NoVerdict(f"{name}: this is the report of a whole run, not of a --shard")
    return Report(**fields, kernels=kernels, controls=controls, shard=shard, reused=reused)


def merge_reports(reports: list[tuple[str, Report]]) -> Report:
    """Each report comes with the name to call it by."""
    (first_name, first), by_index = reports[0], {}
    for name, report in reports:
        assert report.shard is not None
        for what, value in _must_agree(report).items():
            if value != _must_agree(first)[what]:
                raise NoVerdict(f"{name} and {first_name} are not shards of one run: they differ in their {what}")
        if report.shard["index"] in by_index:
            raise NoVerdict(f"{name}: shard {report.shard['index']} is given twice")
        by_index[report.shard["index"]] = report
    assert first.shard is not None
    count, order = first.shard["count"], first.shard["order"]
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in by_index]:
        raise NoVerdict(f"the report of shard {', '.join(missing[:20])} is missing")
    kernels = [kernel for report in by_index.values() for kernel in report.kernels]
    controls = [control for report in by_index.values() for control in report.controls]
    if sorted([*(kernel.label for kernel in kernels), *(control.label for control in controls)]) != sorted(order):
        raise NoVerdict("the shards do not hold each kernel and control once; was a report edited?")
    place = {label: at for at, label in enumerate(order)}
    kernels.sort(key=lambda kernel: place[kernel.label])
    controls.sort(key=lambda control: place[control.label])
    reused = [label for report in by_index.values() for label in report.reused]
    return replace(
        first, selection=_without_shard(first), kernels=kernels, controls=controls, shard=None, reused=reused
    )


def _without_shard(report: Report) -> list[str]:
    return [option for option in report.selection if not option.startswith("--shard ")]


def _must_agree(report: Report) -> dict[str, object]:
    assert report.shard is not None
    return {
        "seed": report.seed,
        "selection": (_without_shard(report), report.shard["order"]),
        "sources": report.shard["sources"],
        "number of shards": report.shard["count"],
        "device": report.device,
    }
