"""Shows a run on a terminal, with a progress bar and a table."""

from collections import defaultdict

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from contract.errors import printable
from contract.gates.checks import CHECKS, GATES
from contract.gates.results import CheckStatus, ControlResult, ControlStatus, KernelResult, Report
from contract.report import text
from contract.report.display import Display

_STYLES = {"fail": "bold red", "known": "yellow", "vacuous": "yellow", "waived": "yellow", "not run": "dim"}


class TerminalDisplay(Display):
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        columns = (TextColumn("checking"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self._progress = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._progress.add_task("")

    def say(self, line: str) -> None:
        """Above the progress bar, if that is showing."""
        self._console.print(Text(printable(line)), soft_wrap=True)

    def progress(self, done: int, total: int) -> None:
        self._progress.start()
        self._progress.update(self._task, completed=done, total=total)

    def finished(self, result: KernelResult | ControlResult, *, is_reused: bool = False) -> None:
        if result.status in (CheckStatus.FAIL, ControlStatus.MISSED):
            line = text.result_line(result, is_reused=is_reused)
            self._console.print(Text(printable(line), "red"))

    def close(self) -> None:
        self._progress.stop()

    def conclude(self, report: Report) -> None:
        controls: dict[tuple[str, str], list[ControlStatus]] = defaultdict(list)
        for control in report.controls:
            controls[control.set, control.of].append(control.status)
        table = Table(
            "kernel", *(f"{gate} {name}" for gate, name in GATES.items()), "controls", box=None, pad_edge=False
        )
        for kernel in report.kernels:
            gates = [_gate_cell(kernel, gate) for gate in GATES]
            name = Text(printable(kernel.label), overflow="fold")
            table.add_row(name, *gates, _controls_cell(controls[kernel.set, kernel.name]))
        self._console.print(table)
        super().conclude(report)


def _gate_cell(kernel: KernelResult, gate: int) -> Text:
    statuses = {name: status for name, status in kernel.checks.items() if CHECKS[name].gate == gate}
    if set(statuses.values()) <= {CheckStatus.NOT_RUN, CheckStatus.NOT_APPLICABLE}:
        return Text("not run" if CheckStatus.NOT_RUN in statuses.values() else "n/a", "dim")
    cells = [
        Text(f"{status.replace('fail', 'FAIL')}: {', '.join(names)}", style)
        for status, style in _STYLES.items()
        if (names := [name for name, each in statuses.items() if each == status])
    ]
    is_clean = set(statuses.values()) <= {CheckStatus.PASS, CheckStatus.NOT_RUN, CheckStatus.NOT_APPLICABLE}
    return Text("\n").join([Text("pass", "green"), *cells] if is_clean else cells)


def _controls_cell(statuses: list[ControlStatus]) -> Text:
    style = "bold red" if ControlStatus.MISSED in statuses else "green"
    return Text(f"{statuses.count(ControlStatus.RED)}/{len(statuses)} red" if statuses else "", style)
