"""The words of `kernelgate mutate`."""

import json
from collections import Counter
from collections.abc import Mapping

from contract.errors import short_path
from contract.mutation.mutants import Mutant
from contract.mutation.trial import Fate
from contract.report.results import REPORT_VERSION

STATUSES = ("caught", "missed", "equivalent", "unviable")


def fate_text(mutant: Mutant, fate: Fate) -> str:
    before, after = mutant.lines
    diff = [*(f"-{line}" for line in before.split("\n")), *(f"+{line}" for line in after.rstrip().split("\n"))]
    return "\n".join([f"{fate.status.upper()} {mutant.set}: {mutant}", *diff])


def mutants_lines(fates: Mapping[Mutant, Fate], sets: list[str], narrowing: list[str]) -> list[str]:
    """One for each set, and last, where there are several, one for them all."""

    def line(name: str, statuses: list[str]) -> str:
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in STATUSES)
        return f"MUTANTS {name}: {len(statuses)} tried, {counts}" + f"; selected by {' '.join(narrowing)}" * bool(
            narrowing
        )

    lines = [line(name, [fate.status for mutant, fate in fates.items() if mutant.set == name]) for name in sets]
    return lines if len(sets) == 1 else [*lines, line(f"{len(sets)} sets", [fate.status for fate in fates.values()])]


def usual_lines(fates: Mapping[Mutant, Fate]) -> list[str]:
    """A usual test applies to a mutant where the clean kernel passes it."""
    lines = []
    for name in dict.fromkeys(name for fate in fates.values() for name in fate.usual):
        tried = [fate for fate in fates.values() if name in fate.usual]
        theirs, ours = sum(fate.usual[name] for fate in tried), Counter(fate.status for fate in tried)["caught"]
        lines.append(f"one shape within {name} catches {theirs} of {len(tried)}; the contract catches {ours}")
    return lines


def mutants_json(fates: Mapping[Mutant, Fate], summary: str, backend: str, seed: int) -> str:
    mutants = [
        {
            "set": mutant.set,
            "file": short_path(mutant.file),
            "line": mutant.line,
            "operator": mutant.operator,
            "before": mutant.lines[0],
            "after": mutant.lines[1],
            **vars(fate),
        }
        for mutant, fate in fates.items()
    ]
    report = {"version": REPORT_VERSION, "summary": summary, "backend": backend, "seed": seed, "mutants": mutants}
    return json.dumps(report, indent=2) + "\n"
