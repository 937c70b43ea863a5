"""Decides each check, kernel and control from its ledger."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Mapping

from contract.devices.failures import Cause
from contract.gates.checklist import ControlLedger, KernelLedger, not_run
from contract.gates.checks import CHECKS
from contract.gates.digest import DIGEST, Fingerprints
from contract.gates.findings import Finding, Status
from contract.gates.not_run import Why
from contract.gates.options import idle_options, options_table
from contract.gates.results import CheckStatus, ControlResult, ControlStatus, Failure, KernelResult
from contract.gates.tasks import Compares
from contract.spec.files import files_of
from contract.spec.model import Kernel

Rerun = Callable[[Kernel, Finding], str]
"""The command that reruns a finding's case."""

_BY_WORDS = {Cause.CRASH: "a crash", Cause.TIMEOUT: "a time-out", Cause.LAUNCH: "a refused launch"}


def judge_kernel(ledger: KernelLedger, ledgers: Mapping[Kernel, KernelLedger], rerun: Rerun) -> KernelResult:
    kernel = ledger.kernel
    result = KernelResult(kernel.set, kernel.name, CheckStatus.PASS, None, {}, sources=_source_hashes(kernel))
    result.digest, result.inputs_digest = _digests(ledger)
    result.assume, result.tolerance = kernel.assume, kernel.tolerance
    partner = ledgers.get(kernel.same_as) if kernel.same_as else None
    for name in CHECKS:
        may_compare = ledger.repeats and (name != "same_as" or partner is None or partner.repeats)
        result.checks[name] = _judge_check(ledger, name, may_compare or name == "repeat", result, rerun)
    result.notes += list(dict.fromkeys(_first_remarks(ledger)))
    has_failed = any(status == CheckStatus.FAIL for name, status in result.checks.items() if name != "limits")
    if ledger.blocked and ledger.blocked.status is Status.NO_COMPILE:
        result.failures.append(Failure("compile", f"it does not compile:\n{ledger.blocked.reason}"))
        has_failed = True
    elif ledger.blocked:
        result.notes.append(ledger.blocked.reason)
    if has_failed:
        result.status = CheckStatus.FAIL
    elif ledger.blocked or ((result.cases_not_run or result.cases_refused) and not result.cases_run):
        result.status = CheckStatus.NOT_RUN
    return result


def _judge_check(ledger: KernelLedger, name: str, may_compare: bool, result: KernelResult, rerun: Rerun) -> CheckStatus:
    kernel = ledger.kernel
    if name in kernel.waive:
        result.notes.append(f"{name} is waived: {kernel.waive[name]}")
        return CheckStatus.WAIVED if name in ledger.scope.checks else CheckStatus.NOT_RUN
    if name not in ledger.checks:
        return CheckStatus.NOT_RUN
    jobs = [job for job in ledger.jobs if job.check == name]
    outcomes = [outcome for job, outcome in ledger.results() if job.check == name]
    findings = [f for f in ledger.findings() if f.check == name and (may_compare or not f.is_comparison)]
    if not findings and not may_compare and CHECKS[name].compares is not Compares.NO:
        outcomes = [not_run(Why.NOT_REPEATABLE)] * len(jobs)
    statuses = Counter(outcome.status for outcome in outcomes)
    result.cases_run += statuses[Status.HELD] + statuses[Status.VACUOUS] + statuses[Status.FAILED]
    result.cases_refused += statuses[Status.DECLINED]
    missing = Counter(str(outcome.reason) for outcome in outcomes if outcome.status is Status.NOT_RUN)
    missing += Counter({Why.BACKEND.value: statuses[Status.CANNOT_RUN]})
    result.cases_not_run = dict(Counter(result.cases_not_run) + missing)
    if findings:
        finding = min(findings, key=lambda each: each.during != name)
        message = "\n".join([finding.message, *options_table(ledger, name)])
        where, known = (finding.resized or finding.case).describe(kernel), kernel.known.get(name)
        result.failures.append(Failure(name, message, where, rerun(kernel, finding), finding.picture, known=known))
        return CheckStatus.FAIL if known is None else CheckStatus.KNOWN
    # A watcher's finding may come from the launches of a check that was not selected.
    is_partial = ledger.scope.case_ids or (CHECKS[name].watches and len(set(ledger.scope.checks)) < len(CHECKS))
    # And a GPU does not see a stray read that reaches no output.
    is_partial = is_partial or (name == "guards" and ledger.scope.has_gpu and not ledger.scope.sanitize)
    if name in kernel.known and not missing and not ledger.blocked and not is_partial:
        message = f"this known finding no longer fails; remove it from `known` (its reason: {kernel.known[name]})"
        result.failures.append(Failure(name, message))
        return CheckStatus.FAIL
    if not jobs:
        return CheckStatus.NOT_RUN if ledger.scope.case_ids else CheckStatus.NOT_APPLICABLE
    if name in kernel.known or (ledger.blocked and CHECKS[name].launches):
        return CheckStatus.NOT_RUN
    if statuses[Status.HELD] or statuses[Status.FAILED]:
        idle = idle_options(ledger) if name == "bound" else []
        if CHECKS[name].gate == 1:
            checked = {output for outcome in outcomes for output in outcome.evidence.checked}
            idle += [f"nothing in `{output}` could have failed" for output in kernel.outputs if output not in checked]
        result.notes += [f"{name} is vacuous: {reason}" for reason in idle]
        return CheckStatus.VACUOUS if idle else CheckStatus.PASS
    if statuses[Status.VACUOUS]:
        result.notes.append(f"{name} is vacuous: {CHECKS[name].vacuous_because}")
        return CheckStatus.VACUOUS
    return CheckStatus.NOT_RUN


def _first_remarks(ledger: KernelLedger) -> list[str]:
    """Remarks repeat from case to case with other numbers in them; the first case of each kind says enough."""
    by_kind: dict[str, str] = {}
    for _, outcome in ledger.results():
        for remark in outcome.remarks:
            by_kind.setdefault("".join(letter for letter in remark if letter.isalpha()), remark)
    return list(by_kind.values())[:4]


def _digests(ledger: KernelLedger) -> tuple[str | None, str | None]:
    """Of the outputs, and of the inputs."""
    outcomes = [ledger.outcomes.get(job.index) for job in ledger.jobs if job.task is DIGEST]
    if not outcomes or not all(outcome and outcome.status in (Status.HELD, Status.DECLINED) for outcome in outcomes):
        return None, None
    answers: list[Fingerprints] = [outcome.answer for outcome in outcomes if outcome and outcome.answer]
    texts = "".join(each.outputs for each in answers), "".join(each.inputs for each in answers)
    outputs, inputs = (hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts)
    return outputs, inputs


def _source_hashes(kernel: Kernel) -> dict[str, str]:
    folder = kernel.where.file.parent
    return {os.path.relpath(file, folder): hashlib.sha256(text).hexdigest() for file, text in files_of(kernel).items()}


def judge_control(ledger: ControlLedger, clean: KernelResult) -> ControlResult:
    control, check = ledger.control, ledger.control.expect

    def verdict(status: ControlStatus, detail: str) -> ControlResult:
        return ControlResult(control.kernel.set, control.kernel.name, status, control.of.name, check, detail)

    own = [outcome for job, outcome in ledger.results() if job.check == check]
    caught = next(filter(ledger.counts, ledger.findings()), None)
    if ledger.blocked and not caught:
        is_broken = ledger.blocked.status is Status.NO_COMPILE
        return verdict(
            ControlStatus.MISSED if is_broken else ControlStatus.NOT_RUN,
            "it does not compile:\n" * is_broken + ledger.blocked.reason,
        )
    if own and all(outcome.status is Status.NOT_RUN for outcome in own) and not caught:
        return verdict(ControlStatus.NOT_RUN, f"no case of `{check}` can run here: {own[0].reason}")
    if clean.checks[check] == CheckStatus.NOT_RUN and clean.status != CheckStatus.FAIL:
        return verdict(ControlStatus.NOT_RUN, f"`{check}` was not run on the clean kernel")
    if clean.checks[check] not in (CheckStatus.PASS, CheckStatus.VACUOUS):
        return verdict(
            ControlStatus.MISSED,
            f"`{check}` must pass on the clean kernel {clean.name}, and it is: {clean.checks[check]}",
        )
    if caught:
        return verdict(ControlStatus.RED, caught.message.partition("\n")[0])
    for finding in ledger.findings():
        if finding.check == check:
            how = f"`{check}` fails only by {_BY_WORDS[finding.cause]}; if that is the bug, add `by: {finding.cause}`"
            return verdict(ControlStatus.MISSED, f"{how}\n{finding.message}")
    unrun = sum(outcome.status is Status.NOT_RUN for outcome in own)
    caveat = f" here ({unrun} of its cases were not run)" if unrun else ""
    return verdict(ControlStatus.MISSED, f"`{check}` passes on it, so the contract does not catch this bug{caveat}")
