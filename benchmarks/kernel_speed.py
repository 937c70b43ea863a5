"""The bundled kernels against PyTorch's, each pair from one run of `kernelgate bench`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from figures import PEER_CONTRACT, ROOT, Figure

PEER = "grouped-mm"
SDPA_CONTRACT = ROOT / "benchmarks" / "against_sdpa" / "contract.yaml"
MODELS = {1536: "Qwen3", 1856: "Nemotron"}  # by n
# The arm, the tokens, and its goal: its time over the peer's at most, or the peer's over its own at least.
GOALS: list[tuple[str, int, dict[str, Any]]] = [
    ("bf16-decode", 1, {"at_most": 0.9}),
    ("bf16-decode", 16, {"at_most": 0.9}),
    ("nvfp4-decode", 16, {"at_least": 2}),
    ("bf16-prompt", 4096, {"at_least": 0.95}),
    ("fp8-prompt", 4096, {"at_least": 0.6}),
    ("nvfp4-prompt", 4096, {"at_least": 0.6}),
]


def against_grouped_mm() -> Iterator[Figure]:
    shapes = run_bench(PEER_CONTRACT, PEER, dict.fromkeys(arm for arm, _, _ in GOALS))
    for name, tokens, goal in GOALS:
        for shape in (shape for shape in shapes if shape["dims"]["rows"] == tokens):
            arms = {arm["name"]: arm for arm in shape["arms"]}
            peer, whole, launches = arms[PEER]["median_us"], arms[name]["median_us"], arms[name]["launches"]
            own = sum(launch["median_us"] for launch in launches if not launch["entry"].startswith("plan_"))
            detail = f"{own:.1f} µs against {peer:.1f}; {whole:.1f} with the plan"
            if repack := arms[name]["setup_us"]:
                detail += f"; repack {repack:.0f}"
            what, ratio = ("time", own / peer) if "at_most" in goal else ("speed", peer / own)
            case = f"{tokens:,} token{'s' * (tokens > 1)}, {MODELS[shape['dims']['n']]}"
            yield Figure(f"{name}, {case}: {what}", ratio, "x", detail, **goal)


def against_sdpa() -> Iterator[Figure]:
    for form in ("prefill", "decode"):
        (shape,) = run_bench(SDPA_CONTRACT, f"flash-{form}", [form, f"{form}-fp8"])
        peer, *arms = shape["arms"]
        for arm in arms:
            name, detail = f"attention {arm['name']}", f"{arm['median_us']:.1f} µs against {peer['median_us']:.1f}"
            if form == "prefill":
                yield Figure(f"{name}: speed", peer["median_us"] / arm["median_us"], "x", detail, at_least=0.6)
            else:
                yield Figure(
                    f"{name}: share of a copy's bandwidth", 100 * arm["share_of_copy"], "%", detail, at_least=70
                )


def run_bench(contract: Path, peer: str, arms: Iterable[str]) -> Any:
    """The figures of each shape."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "bench.json")
        command = [sys.executable, "-c", "from contract.cli import main; main()", "bench", "--json", str(report)]
        command += ["--contract", str(contract), "--kernel", peer]
        command += [word for arm in arms for word in ("--against", arm)]
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)
        return json.loads(report.read_text())["comparisons"][0]["shapes"]
