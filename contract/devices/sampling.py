"""Runs a sample of each launch's blocks on the emulator, and gathers how far they reach into the sparse buffers."""

import math
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from contract.devices.launch_limits import Launch, Triple
from contract.emulator.results import ChosenBlocks, LaunchResult, Reach, Stopped

STEPS_PER_BLOCK = 1_000_000
"""A launch's budget, for each block that is asked for. Its last block runs whatever it costs."""
MAX_BLOCK_STEPS = 1_000_000_000
MAX_WHOLE_STEPS = 200_000_000
MAX_WHOLE_BLOCKS = 1 << 16
MAX_CALL_STEPS = 4_000_000_000
LAUNCHES_TO_PROJECT_FROM = 256
# No two are in a simple ratio, so the points spread evenly over a grid of any shape.
_STRIDES = np.array([(math.sqrt(5) - 1) / 2, math.sqrt(2) - 1, math.sqrt(3) - 1])


class TooMuchWork(Exception):
    pass


class InDoubt(Exception):
    """A launch did not end, and the blocks that were left out before it may be why."""


class Access(NamedTuple):
    entry: str
    site: int | str
    """An instruction's number, or a line of the source."""
    buffer: str


@dataclass(eq=False)
class Sample:
    """What to run in one call, and then what came of it."""

    most_bytes: int
    """A larger buffer is sparse."""
    blocks: int
    partial: set[str] = field(default_factory=set)
    """The entries of which some blocks were left out. Those that it starts with are never run whole."""
    by_line: bool = False
    """For kernels that are compiled anew at another size, so that only their lines can be compared."""
    planned_launches: int = 0
    """As a dry run counted them, or 0."""
    launches: int = 0
    reaches: dict[Access, Reach] = field(default_factory=dict)
    of_last_block: dict[Access, Reach] = field(default_factory=dict)
    launched: Counter[str] = field(default_factory=Counter)
    """The blocks in all the grids of each entry."""
    steps: int = 0
    most_steps: int = 0
    """Of the last block of any launch."""
    has_gaps: bool = False
    """Whether a launch has left blocks out, so that later ones may read what no whole call would give them."""
    is_in_doubt: bool = False
    """Whether something went wrong for which those gaps may be to blame."""

    def launch(self, launch: Launch, run: Callable[..., LaunchResult]) -> LaunchResult:
        """After a gap, only a stray access to one of the huge buffers is held against the kernel."""
        follows_gaps = self.has_gaps
        try:
            result = self._launch(launch, run)
        except Stopped as error:
            if follows_gaps and not any(fault.is_in_sparse for fault in error.faults):
                raise InDoubt from None
            raise
        if not follows_gaps:
            return result
        self.is_in_doubt |= any(not fault.is_in_sparse for fault in result.faults)
        return replace(result, faults=tuple(fault for fault in result.faults if fault.is_in_sparse))

    def _launch(self, launch: Launch, run: Callable[..., LaunchResult]) -> LaunchResult:
        """A cheap launch runs whole, since the next may depend on all of it, as a product does on a sort."""
        self._require_affordable()
        self.launches += 1
        x, y, z = map(operator.floordiv, launch.grid, launch.cluster or (1, 1, 1))  # a cluster runs whole
        count, numbers = x * y * z, _spread_over((x, y, z), self.blocks)
        self.launched[launch.entry] += count
        results = [self._run(launch, run, numbers[:1], MAX_CALL_STEPS)]
        self.of_last_block |= self._by_access(launch, results[0])
        self.most_steps = max(self.most_steps, results[0].steps)
        results += [self._run(launch, run, numbers[1:], self.blocks * STEPS_PER_BLOCK)] if len(numbers) > 1 else []
        done, steps = sum(each.blocks_run for each in results), sum(each.steps for each in results)
        is_cheap = count <= MAX_WHOLE_BLOCKS and steps * count <= MAX_WHOLE_STEPS * done
        if done < count and is_cheap and launch.entry not in self.partial:
            results.append(self._run(launch, run, np.setdiff1d(np.arange(count), numbers[:done]), MAX_WHOLE_STEPS))
            done += results[-1].blocks_run
        if done < count:
            self.partial.add(launch.entry)
            self.has_gaps = True
        return replace(results[0], faults=tuple(fault for each in results for fault in each.faults), printed="")

    def _require_affordable(self) -> None:
        """A launcher that loops over the batch may need many times the budget, which shows long before it is spent."""
        projected = self.steps * self.planned_launches // max(self.launches, 1)
        if self.launches >= LAUNCHES_TO_PROJECT_FROM and projected > 2 * MAX_CALL_STEPS:
            raise TooMuchWork

    def _run(self, launch: Launch, run: Callable[..., LaunchResult], numbers: np.ndarray, steps: int) -> LaunchResult:
        if self.steps > MAX_CALL_STEPS:
            raise TooMuchWork
        result = run(chosen=ChosenBlocks(numbers, steps), max_steps=MAX_BLOCK_STEPS, watch_shared=False)
        self.steps += result.steps
        for access, reach in self._by_access(launch, result).items():
            earlier = self.reaches.get(access, replace(reach, blocks=0))
            self.reaches[access] = replace(max(reach, earlier, key=share_of), blocks=reach.blocks + earlier.blocks)
        return result

    def _by_access(self, launch: Launch, result: LaunchResult) -> dict[Access, Reach]:
        """Of the instructions of one line, the one that goes furthest."""
        return {
            Access(launch.entry, (self.by_line and each.source) or each.site, each.buffer): each
            for each in sorted(result.reaches, key=share_of if self.by_line else lambda each: 0)
        }


def share_of(reach: Reach) -> float:
    return reach.end / reach.size


def _spread_over(grid: Triple, count: int) -> np.ndarray:
    """The last block, the first, and others at the same shares of each axis in a grid of any size."""
    x, y, z = (np.arange(count - 1)[:, None] * _STRIDES % 1 * grid).astype(np.int64).T
    numbers = [math.prod(grid) - 1, *(x + grid[0] * (y + grid[1] * z)).tolist()]
    return np.array(list(dict.fromkeys(numbers)), np.int64)
