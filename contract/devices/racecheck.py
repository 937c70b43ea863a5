"""Reads what compute-sanitizer's racecheck says of each launch."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from contract.devices.failures import Sighting
from contract.errors import NoVerdict

PLANTED = "kernelgate_planted_race"
"""The kernel of chores.cu that always races."""
PATIENCE_SECONDS = 10.0
ACCESSES_SHOWN = 3
_REPORT = re.compile(r"^=+ (Error|Warning): (Race reported .*?)^=+ *\n", re.M | re.S | re.I)


class RaceLog:
    """Another process writes the log, so silence proves nothing until the report of a later race has arrived."""

    def __init__(self, file: Path, plant_race: Callable[[], None], patience: float = PATIENCE_SECONDS) -> None:
        self._file, self._plant_race, self._patience = file, plant_race, patience
        self._read_bytes = 0

    def races_in(self, launch: object) -> list[Sighting]:
        """`launch` has ended, and is the only one since the last call that uses shared memory."""
        self._plant_race()
        sightings = []
        for severity, text in self._reports_before_the_planted_one():
            accesses = [re.sub(r" \[\d+ hazards?\]", "", line.lstrip("= ")) for line in text.splitlines()]
            race = f"in {launch}: racecheck: " + "\n".join(accesses[:ACCESSES_SHOWN])
            # It warns of lanes of one warp, also where they use volatile accesses, as the cpu backend allows.
            sightings.append(Sighting("repeat", race) if severity == "error" else Sighting(None, _in_a_warp(accesses)))
        return sightings

    def _reports_before_the_planted_one(self) -> list[tuple[str, str]]:
        deadline = time.monotonic() + self._patience
        while True:
            with self._file.open("rb") as log:
                log.seek(self._read_bytes)
                text = log.read().decode("latin-1")
            reports: list[tuple[str, str]] = []
            for match in _REPORT.finditer(text):
                if PLANTED in match[2]:
                    self._read_bytes += match.end()
                    return reports
                reports.append((match[1].lower(), match[2].encode("latin-1").decode(errors="replace")))
            if time.monotonic() > deadline:
                raise NoVerdict(f"compute-sanitizer's racecheck did not report a planted race; it said:\n{text[-500:]}")
            time.sleep(0.002)


def _in_a_warp(accesses: list[str]) -> str:
    return f"racecheck warns that lanes of a warp may need a __syncwarp(): {' '.join(accesses[:2])}"
