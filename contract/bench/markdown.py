"""The figures as a page for a pull request."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from contract.bench.arms import describe_shape
from contract.bench.campaign import REQUIRED
from contract.bench.figures import Figures
from contract.errors import printable

SHOWN_HASH_DIGITS = 16


def figures_markdown(figures: Figures) -> str:
    facts = "; ".join(f"{name} {value}" for name, value in figures["environment"].items())
    blocks = [
        f"## Kernelgate bench on {figures['device']}",
        f"Microseconds over {figures['rounds']} interleaved rounds, with a cold L2 cache; seed {figures['seed']}. "
        "The spread is the interquartile range.",
        _code(facts),
    ]
    if figures["busy"]:
        blocks.append(f"**Not a quiet machine, so these figures may be off:** {'; '.join(figures['busy'])}.")
    for comparison in figures["comparisons"]:
        blocks += _comparison(comparison)
    return printable("\n\n".join(blocks)) + "\n"


def _comparison(comparison: Figures) -> Iterator[str]:
    arms = comparison["arms"]
    yield f"### {_code(comparison['kernel'])}" + ": FAIL" * (comparison["status"] == "fail")
    yield _table(
        ["arm", "binary", *REQUIRED],
        (
            [_code(arm["name"]), _binary(arm), *(arm["checks"].get(name, "not run") for name in REQUIRED)]
            for arm in arms
        ),
    )
    for arm in arms:
        if arm["failure"]:
            yield f"Not timed, because {_code(arm['name'])} fails:\n\n{_indented(arm['failure'])}"
    for shape in comparison["shapes"]:
        yield f"#### {describe_shape(shape['dims'])}"
        if "not_timed" in shape:
            yield f"Not timed:\n\n{_indented(shape['not_timed'])}"
            continue
        yield from _shape(shape)
        timed = {arm["name"] for arm in shape["arms"]}
        yield from (f"{_code(arm['name'])} does not allow this shape." for arm in arms if arm["name"] not in timed)


def _shape(shape: Figures) -> Iterator[str]:
    arms = shape["arms"]
    yield _table(["arm", "median", "spread", "GB/s", "of copy", "setup", "runs"], map(_arm_cells, arms))
    if shape["contrasts"]:
        yield _table(["change", "saves", "noise", "verdict", "same bytes"], map(_contrast_cells, shape["contrasts"]))
    if launches := [f"- {_code(arm['name'])}: {_launches(arm['launches'])}" for arm in arms if arm["launches"]]:
        yield "Launch by launch, each with an event of its own:"
        yield "\n".join(launches)
    yield f"A copy moves {shape['copy_gb_per_s']:,.0f} GB/s. An empty call measures {shape['empty_interval_us']:.1f}."
    for arm in arms:
        if arm["includes_host_time"]:
            yield f"**{_code(arm['name'])} includes host time:** it waits for the GPU, or could not be queued ahead."


def _arm_cells(arm: Figures) -> list[str]:
    return [
        _code(arm["name"]),
        f"{arm['median_us']:,.1f}",
        f"{arm['spread_us']:,.1f}",
        f"{arm['gb_per_s']:,.0f}",
        f"{arm['share_of_copy']:.1%}",
        "none" if arm["setup_us"] is None else f"{arm['setup_us']:,.1f}",
        " ".join(f"{run:.1f}" for run in arm["runs_us"]),
    ]


def _contrast_cells(contrast: Figures) -> list[str]:
    verdict, speedup = contrast["verdict"], contrast["speedup"]
    return [
        _code(contrast["name"]),
        f"{contrast['saved_us']:,.1f}",
        f"{contrast['noise_us']:,.1f}",
        verdict if verdict == "noise" else f"{max(speedup, 1 / speedup):.2f}x {verdict}",
        "yes" if contrast["same_bytes"] else "no",
    ]


def _launches(launches: list[Figures]) -> str:
    pieces = []
    for entry, group in itertools.groupby(launches, lambda launch: launch["entry"]):
        times = [launch["median_us"] for launch in group]
        pieces.append(f"{_code(entry)} {sum(times):,.1f}" + f" in {len(times)} launches" * (len(times) > 1))
    return "; ".join(pieces)


def _binary(arm: Figures) -> str:
    binary = arm["binary"] or "none"
    return _code(binary[:SHOWN_HASH_DIGITS] if re.fullmatch("[0-9a-f]+", binary) else binary)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _code(text: str) -> str:
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())
