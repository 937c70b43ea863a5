"""Decides each check, kernel and control from its ledger."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping

from contract.gates.findings import Finding, Outcome
from contract.gates.table import CHECKS, DIGEST, WATCHERS
from contract.report.options import idle_options, options_table
from contract.report.results import ControlResult, Failure, KernelResult
from contract.runner.ledger import NOT_REPEATABLE, ControlLedger, KernelLedger
from contract.spec.files import files_of
from contract.spec.model import Kernel

Rerun = Callable[[Kernel, Finding], str]
"""The command that reruns a finding's case."""

_BY_WORDS = {"crash": "a crash", "timeout": "a time-out", "launch": "a refused launch"}


def judge_kernel(ledger: KernelLedger, ledgers: Mapping[Kernel, KernelLedger], rerun: Rerun) -> KernelResult:
    kernel = ledger.kernel
    result = KernelResult(kernel.set, kernel.name, "pass", _digest(ledger, "fingerprint"), {})
    result.inputs_digest, result.sources = _digest(ledger, "inputs_fingerprint"), _source_hashes(kernel)
    result.assume, result.tolerance = kernel.assume, kernel.tolerance
    partner = ledgers.get(kernel.same_as) if kernel.same_as else None
    is_repeatable = _is_repeatable(ledger)
    for name in CHECKS:
        may_compare = is_repeatable and (name != "same_as" or partner is None or _is_repeatable(partner))
        result.checks[name] = _judge_check(ledger, name, may_compare or name == "repeat", result, rerun)
    result.notes += list(dict.fromkeys(_first_remarks(ledger)))
    has_failed = any(status == "fail" for name, status in result.checks.items() if name != "limits")
    if ledger.blocked and ledger.blocked.status == "no compile":
        result.failures.append(Failure("compile", f"it does not compile:\n{ledger.blocked.reason}"))
        has_failed = True
    elif ledger.blocked:
        result.notes.append(ledger.blocked.reason)
    if has_failed:
        result.status = "fail"
    elif ledger.blocked or ((result.cases_not_run or result.cases_refused) and not result.cases_run):
        result.status = "not run"
    return result


def _is_repeatable(ledger: KernelLedger) -> bool:
    if "repeat" in ledger.kernel.waive or "repeat" in ledger.kernel.known:
        return False
    return "repeat" not in ledger.checks or not any(
        f.check == "repeat" and f.cause == "result" for f in ledger.findings()
    )


def _judge_check(ledger: KernelLedger, name: str, may_compare: bool, result: KernelResult, rerun: Rerun) -> str:
    kernel = ledger.kernel
    if name in kernel.waive:
        result.notes.append(f"{name} is waived: {kernel.waive[name]}")
        return "waived" if name in ledger.scope.checks else "not run"
    if name not in ledger.checks:
        return "not run"
    jobs = [job for job in ledger.jobs if job.check == name]
    outcomes = [outcome for job, outcome in ledger.results() if job.check == name]
    findings = [f for f in ledger.findings() if f.check == name and (may_compare or not f.is_comparison)]
    if not findings and not may_compare and CHECKS[name].compares != "no":
        outcomes = [NOT_REPEATABLE] * len(jobs)
    statuses = Counter(outcome.status for outcome in outcomes)
    result.cases_run += statuses["held"] + statuses["toothless"] + statuses["failed"]
    result.cases_refused += statuses["declined"]
    missing = Counter(_why_not_run(outcome) for outcome in outcomes if outcome.status in ("not run", "cannot run"))
    result.cases_not_run = dict(Counter(result.cases_not_run) + missing)
    if findings:
        finding = min(findings, key=lambda each: each.during != name)
        message = "\n".join([finding.message, *options_table(ledger, name)])
        where, known = (finding.resized or finding.case).describe(kernel), kernel.known.get(name)
        result.failures.append(Failure(name, message, where, rerun(kernel, finding), finding.picture, known=known))
        return "fail" if known is None else "known"
    # A watcher's finding may come from the launches of a check that was not selected.
    is_partial = ledger.scope.case_ids or (name in WATCHERS and len(set(ledger.scope.checks)) < len(CHECKS))
    # And a GPU does not see a stray read that reaches no output.
    is_partial = is_partial or (name == "guards" and ledger.scope.has_gpu and not ledger.scope.sanitize)
    if name in kernel.known and not missing and not ledger.blocked and not is_partial:
        message = f"this known finding no longer fails; remove it from `known` (its reason: {kernel.known[name]})"
        result.failures.append(Failure(name, message))
        return "fail"
    if not jobs:
        return "not run" if ledger.scope.case_ids else "n/a"
    if name in kernel.known or (ledger.blocked and CHECKS[name].launches):
        return "not run"
    if statuses["held"] or statuses["failed"]:
        idle = idle_options(ledger) if name == "bound" else []
        if CHECKS[name].gate == 1:
            checked = {output for outcome in outcomes for output in outcome.answer or ()}
            idle += [f"nothing in `{output}` could have failed" for output in kernel.outputs if output not in checked]
        result.notes += [f"{name} is vacuous: {reason}" for reason in idle]
        return "vacuous" if idle else "pass"
    if statuses["toothless"]:
        result.notes.append(f"{name} is vacuous: {_why_toothless(name)}")
        return "vacuous"
    return "not run"


def _why_not_run(outcome: Outcome) -> str:
    return outcome.reason if outcome.status == "not run" else "this backend cannot run the kernel"


def _why_toothless(check: str) -> str:
    if CHECKS[check].gate == 1:
        return "every interval is unbounded, or the rule reads no output"
    reasons = {
        "skip": "no output has the routing input's dims",
        "same_as": "the two have no valid shape in common, or make the very same launches",
        "over_cap": "none of its shapes passes 65,535",
    }
    return reasons.get(check, "there was nothing to compare")


def _first_remarks(ledger: KernelLedger) -> list[str]:
    """Remarks repeat from case to case with other numbers in them; the first case of each kind says enough."""
    by_kind: dict[str, str] = {}
    for _, outcome in ledger.results():
        for remark in outcome.remarks:
            by_kind.setdefault("".join(letter for letter in remark if letter.isalpha()), remark)
    return list(by_kind.values())[:4]


def _digest(ledger: KernelLedger, field: str) -> str | None:
    outcomes = [ledger.outcomes.get(job.index) for job in ledger.jobs if job.check == DIGEST]
    if not outcomes or not all(outcome and outcome.status in ("held", "declined") for outcome in outcomes):
        return None
    return hashlib.sha256("".join(getattr(outcome, field) for outcome in outcomes).encode()).hexdigest()[:32]


def _source_hashes(kernel: Kernel) -> dict[str, str]:
    folder = kernel.where.file.parent
    return {os.path.relpath(file, folder): hashlib.sha256(text).hexdigest() for file, text in files_of(kernel).items()}


def judge_control(ledger: ControlLedger, clean: KernelResult) -> ControlResult:
    control, check = ledger.control, ledger.control.expect

    def verdict(status: str, detail: str) -> ControlResult:
        return ControlResult(control.kernel.set, control.kernel.name, status, control.of.name, check, detail)

    own = [outcome for job, outcome in ledger.results() if job.check == check]
    caught = next(filter(ledger.counts, ledger.findings()), None)
    if ledger.blocked and not caught:
        is_broken = ledger.blocked.status == "no compile"
        return verdict(
            "missed" if is_broken else "not run", "it does not compile:\n" * is_broken + ledger.blocked.reason
        )
    if own and all(outcome.status == "not run" for outcome in own) and not caught:
        return verdict("not run", f"no case of `{check}` can run here: {own[0].reason}")
    if clean.checks[check] == "not run" and clean.status != "fail":
        return verdict("not run", f"`{check}` was not run on the clean kernel")
    if clean.checks[check] not in ("pass", "vacuous"):
        return verdict(
            "missed", f"`{check}` must pass on the clean kernel {clean.name}, and it is: {clean.checks[check]}"
        )
    if caught:
        return verdict("red", caught.message.partition("\n")[0])
    for finding in ledger.findings():
        if finding.check == check:
            how = f"`{check}` fails only by {_BY_WORDS[finding.cause]}; if that is the bug, add `by: {finding.cause}`"
            return verdict("missed", f"{how}\n{finding.message}")
    unrun = sum(outcome.status == "not run" for outcome in own)
    caveat = f" here ({unrun} of its cases were not run)" if unrun else ""
    return verdict("missed", f"`{check}` passes on it, so the contract does not catch this bug{caveat}")
