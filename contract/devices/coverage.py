"""Which source lines the emulator was given, and which of them it ran."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Coverage:
    """Each line is "file:line"."""

    reached: frozenset[str] = frozenset()
    unreached: frozenset[str] = frozenset()

    @staticmethod
    @functools.lru_cache(maxsize=256)  # a kernel's launches take few paths
    def of_launch(lines: tuple[frozenset[str], ...], has_run: bytes) -> "Coverage":
        """Both go by basic block."""
        reached = frozenset().union(*itertools.compress(lines, has_run))
        return Coverage(reached, frozenset().union(*lines) - reached)

    @staticmethod
    def joined(parts: Iterable["Coverage"]) -> "Coverage":
        distinct = set(parts)
        reached = frozenset().union(*(part.reached for part in distinct))
        return Coverage(reached, frozenset().union(*(part.unreached for part in distinct)) - reached)


def line_ranges(lines: Iterable[str]) -> list[str]:
    """Such as `gemv.cu:12-15`."""
    places = sorted((file, int(number)) for file, _, number in (line.rpartition(":") for line in lines))
    ranges = []
    for (file, _), group in itertools.groupby(enumerate(places), lambda item: (item[1][0], item[1][1] - item[0])):
        first, *rest = (number for _, (_, number) in group)
        ranges.append(f"{file}:{first}-{rest[-1]}" if rest else f"{file}:{first}")
    return ranges
