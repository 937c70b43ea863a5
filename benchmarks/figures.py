"""One measured figure beside its goal."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_CONTRACT = ROOT / "benchmarks" / "against_grouped_mm" / "contract.yaml"


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def table_row(self) -> str:
        goal = verdict = ""
        if self.at_most is not None:
            goal, verdict = f"at most {self.at_most:g}{self.unit}", _verdict(self.value <= self.at_most)
        elif self.at_least is not None:
            goal, verdict = f"at least {self.at_least:g}{self.unit}", _verdict(self.value >= self.at_least)
        measured = f"{self.value:.3g}{self.unit}" + (f" ({self.detail})" if self.detail else "")
        return f"| {self.measure} | {goal} | {measured} | {verdict} |"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def speed_up(measure: str, now: float, before: float | None, unit: str, goal: float) -> Figure:
    """Without the other checkout's time, it is only the time."""
    if before is None:
        return Figure(measure, now, unit)
    return Figure(measure, before / now, "x", f"{now:.3g}{unit} against {before:.3g}", at_least=goal)
