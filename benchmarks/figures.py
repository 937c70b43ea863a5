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
        if self.at_most is not None:
            goal, is_met = f"at most {self.at_most:g}{self.unit}", self.value <= self.at_most
        else:
            assert self.at_least is not None
            goal, is_met = f"at least {self.at_least:g}{self.unit}", self.value >= self.at_least
        measured = f"{self.value:.3g}{self.unit}" + (f" ({self.detail})" if self.detail else "")
        return f"| {self.measure} | {goal} | {measured} | {'met' if is_met else '**missed**'} |"
