"""What a kernel's option cases show when taken together."""

import itertools
from collections import defaultdict

from contract.cases.shapes import is_option
from contract.gates.checklist import KernelLedger, Ledger
from contract.gates.checks import CHECKS
from contract.gates.findings import Evidence, Status
from contract.spec.model import Params


def options_table(ledger: Ledger, check: str) -> list[str]:
    """Lines that say which combinations fail the check, at which row counts, and which pass."""
    failing_rows: dict[str, set[int]] = {}
    for job, outcome in ledger.results():
        if job.check == check and is_option(ledger.kernel, job.case) and outcome.status in (Status.HELD, Status.FAILED):
            rows = failing_rows.setdefault(_named(ledger, job.case.params), set())
            rows |= {job.case.rows} if outcome.status is Status.FAILED else set()
    if len(failing_rows) < 2 or CHECKS[check].gate != 1:
        return []
    failing = [f"{name} (rows={', '.join(map(str, sorted(rows)))})" for name, rows in failing_rows.items() if rows]
    passing = [name for name, rows in failing_rows.items() if not rows]
    lines = []
    for verb, names in (("fail", failing), ("pass", passing)):
        lines.append(f"{len(names)} of {len(failing_rows)} option combinations {verb}{':' if names else ''}")
        lines += [f"  {name}" for name in names]
    return lines


def idle_options(ledger: KernelLedger) -> list[str]:
    """Values of an option that were never tried, and pairs of them that gave the same bytes in every case.

    A tuning option is meant to, so a pair is excused if it changes the launch and the formula does not take it.
    """
    reasons = []
    for name, values in ledger.kernel.params.items():
        groups: dict[str, dict[object, Evidence]] = defaultdict(dict)
        for job, outcome in ledger.results():
            if is_option(ledger.kernel, job.case) and outcome.status is Status.HELD and job.is_in_gate_1:
                groups[job.case.but(params={**job.case.params, name: values[0]}).id][job.case.params[name]] = (
                    outcome.evidence
                )
        if not ledger.scope.case_ids:
            tried = {job.case.params[name] for job in ledger.jobs}
            reasons += [f"{name}={value} is valid at none of the shapes" for value in values if value not in tried]
        for a, b in itertools.combinations(values, 2):
            pairs = [(group[a], group[b]) for group in groups.values() if a in group and b in group]
            if pairs and not any(_differ(name, *pair) for pair in pairs):
                reasons.append(f"{name}={a} and {name}={b} give the same outputs in every case")
    return reasons


def _differ(option: str, a: Evidence, b: Evidence) -> bool:
    return a.fingerprint != b.fingerprint or (option not in a.consulted and a.launches != b.launches)


def _named(ledger: Ledger, params: Params) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items() if len(ledger.kernel.params[name]) > 1)
