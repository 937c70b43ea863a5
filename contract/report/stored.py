"""The JSON report."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from contract.errors import NoVerdict, short_path
from contract.gates.results import REPORT_VERSION, Report
from contract.report.summary import summary_line


def report_json(report: Report) -> str:
    head = {"version": REPORT_VERSION, "summary": summary_line(report), "exit_code": report.exit_code}
    return json.dumps(head | dataclasses.asdict(report), indent=2) + "\n"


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
