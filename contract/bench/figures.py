"""The timings as plain data, with each difference told from noise. The JSON and the Markdown are made from it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from contract.bench.arms import Contrast
from contract.bench.campaign import AtShape, Compared, Settings
from contract.bench.timing import Timing

EVENT_RESOLUTION = 0.5
"""Microseconds, as CUDA documents it."""
LEAST_SHARE = 0.01
"""Each arm has its own outputs and scratch, and no number of rounds averages out where they lie."""
VERSION = 1

Figures = dict[str, Any]


@dataclass(frozen=True)
class Difference:
    saved: float
    noise: float
    speedup: float

    @property
    def verdict(self) -> str:
        if abs(self.saved) <= self.noise:
            return "noise"
        return "faster" if self.saved > 0 else "slower"


def spread(runs: Sequence[float]) -> float:
    """The interquartile range, which one interrupted run does not move."""
    first, _, third = statistics.quantiles(runs, n=4, method="inclusive")
    return third - first


def difference(before: Sequence[float], after: Sequence[float]) -> Difference:
    old, new = statistics.median(before), statistics.median(after)
    noise = max(spread(before) + spread(after), LEAST_SHARE * max(old, new), EVENT_RESOLUTION)
    return Difference(old - new, noise, old / new)


def report_figures(
    results: Sequence[Compared], busy: list[str], settings: Settings, environment: dict[str, str]
) -> Figures:
    return {
        "version": VERSION,
        "device": str(settings.machine),
        "environment": environment,
        "seed": settings.seed,
        "rounds": settings.rounds,
        "busy": busy,
        "comparisons": [_comparison(compared) for compared in results],
    }


def exit_code(results: Sequence[Compared]) -> int:
    if any(compared.has_failed for compared in results):
        return 1
    return 0 if any(shape.result for compared in results for shape in compared.shapes) else 2


def _comparison(compared: Compared) -> Figures:
    return {
        "kernel": compared.comparison.title,
        "status": "fail" if compared.has_failed else "pass",
        "arms": [
            {"name": name, "binary": each.build and each.build.hash, "checks": each.statuses, "failure": each.failure}
            for name, each in compared.checks.items()
        ],
        "shapes": [_shape(shape, compared.comparison.contrasts) for shape in compared.shapes],
    }


def _shape(shape: AtShape, contrasts: list[Contrast]) -> Figures:
    result = shape.result
    if result is None:
        return {"dims": shape.dims, "not_timed": shape.reason}
    timings = dict(zip(shape.arms, result.timings, strict=True))
    return {
        "dims": shape.dims,
        "copy_gb_per_s": result.copy_bandwidth,
        "empty_interval_us": result.empty_interval,
        "arms": [_arm(name, timing, result.copy_bandwidth) for name, timing in timings.items()],
        "contrasts": [
            _contrast(each.name, timings[each.before], timings[each.after])
            | {"before": each.before, "after": each.after}
            for each in contrasts
            if {each.before, each.after} <= timings.keys()
        ],
    }


def _arm(name: str, timing: Timing, copy_bandwidth: float) -> Figures:
    median = statistics.median(timing.runs)
    bandwidth = timing.traffic / median / 1e3
    return {
        "name": name,
        "median_us": median,
        "spread_us": spread(timing.runs),
        "runs_us": timing.runs,
        "bytes": timing.traffic,
        "gb_per_s": bandwidth,
        "share_of_copy": bandwidth / copy_bandwidth,
        "setup_us": timing.setup,
        "launches": [{"entry": entry, "median_us": time} for entry, time in timing.launches],
        "includes_host_time": timing.has_host_time,
    }


def _contrast(name: str, before: Timing, after: Timing) -> Figures:
    found = difference(before.runs, after.runs)
    return {
        "name": name,
        "saved_us": found.saved,
        "noise_us": found.noise,
        "speedup": found.speedup,
        "verdict": found.verdict,
        "same_bytes": before.fingerprint == after.fingerprint,
    }
