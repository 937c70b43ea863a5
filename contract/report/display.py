"""Shows a run as it goes, in plain lines."""

import sys

from contract.errors import printable
from contract.gates.results import ControlResult, KernelResult, Report
from contract.report import text
from contract.report.baseline import baseline_lines
from contract.report.summary import summary_line


class Display:
    """For a log."""

    def say(self, line: str) -> None:
        print(printable(line), flush=True)

    def progress(self, done: int, total: int) -> None:
        pass

    def finished(self, result: KernelResult | ControlResult, *, is_reused: bool = False) -> None:
        self.say(text.result_line(result, is_reused=is_reused))

    def close(self) -> None:
        pass

    def conclude(self, report: Report) -> None:
        for finding in text.findings(report):
            self.say(f"\n{finding}")
        closing = [*(f"note: {note}" for note in text.notes(report)), *text.not_run(report), *baseline_lines(report)]
        self.say("\n".join(["", *(line.replace("\n", "\n  ") for line in closing), summary_line(report)]))


class Silent(Display):
    def say(self, line: str) -> None:
        pass


def open_display() -> Display:
    if not sys.stdout.isatty():
        return Display()
    from contract.report.terminal import TerminalDisplay

    return TerminalDisplay()
