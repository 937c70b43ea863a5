"""Shows how time and memory grow with ten times the kernels, and with a case ten times as large.

    python benchmarks/growth.py [--against CHECKOUT] [kernels] [case]

Times are CPU times on the cpu backend, with one worker. Ten times the work may take at most ten times as much.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml
from commands import Ended, checkout_parser, kernelgate
from figures import ROOT, Figure

FEW, MANY = 40, 400
OPTIONS = ("--backend", "cpu", "--jobs", "1")
SOURCE = """
extern "C" __global__ void ENTRY(const float* x, const float* w, float* y, int n) {
  const size_t row = blockIdx.x;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row * n + i] = x[row * n + i] * w[i] * GAIN;
}
"""
REFERENCE = "def scale(x, w, gain):\n    return x * w * gain\n"
LARGE_CASE_OF = ("nvfp4-experts", "down-bf16-decode")


def ten_times_the_kernels(checkout: Path = ROOT) -> Iterator[Figure]:
    few, many = (_many_kernels(checkout, count) for count in (FEW, MANY))
    for name in few:
        yield from _ratios(f"{MANY} kernels against {FEW}, {name}", few[name], many[name])


def _many_kernels(checkout: Path, count: int) -> dict[str, Ended]:
    """Each has its own code and its own outputs, so that none shares another's work. Every tenth has a control."""
    kernels = {
        f"scale-{index}": {
            "source": "kernel.cu",
            "defines": {"ENTRY": f"scale{index}", "GAIN": f"{index + 1}.f"},
            "reference": "reference.py:scale",
            "inputs": {"x": "f32[rows, n]", "w": "f32[n]"},
            "outputs": {"y": "f32[rows, n]"},
            "params": {"gain": index + 1},
            "launch": {"entry": f"scale{index}", "grid": "rows", "block": 4, "args": "x, w, y, n"},
            "shapes": [{"rows": 3, "n": 6}],
            "dims": {"rows": {"max": 8}},
        }
        for index in range(count)
    }
    planted = {"expect": "bound", "replace": {"* w[i]": "+ w[i]"}}
    controls = {f"{name}-adds": {"of": name, **planted} for name in list(kernels)[::10]}
    contract = {"version": 1, "sets": {"many": {"kernels": kernels, "controls": controls}}}
    with tempfile.TemporaryDirectory() as name:
        folder, cache = Path(name), Path(name, "cache")
        (folder / "kernel.cu").write_text(SOURCE)
        (folder / "reference.py").write_text(REFERENCE)
        (folder / "contract.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(contract)), sort_keys=False))
        run = ("run", *OPTIONS, "--json", "report.json", "--markdown", "report.md", "--junit", "report.xml")
        ended = {
            "`list`": kernelgate(checkout, folder, cache, "list"),
            "cold": kernelgate(checkout, folder, cache, *run),
        }
        if checkout == ROOT:
            ended["unchanged"] = kernelgate(checkout, folder, cache, *run, "--changed")
        return ended


def ten_times_the_case(checkout: Path = ROOT) -> Iterator[Figure]:
    """A bundled kernel, warm, with only its largest shape; then with ten times the rows, and ten times the columns."""
    from contract.spec.dump import kernel_fields
    from contract.spec.load import load_contract

    kernel = load_contract(checkout / "contract.yaml").sets[LARGE_CASE_OF[0]].kernels[LARGE_CASE_OF[1]]
    sizes = [
        sum(each.total_bytes(shape | kernel.defaults) for each in kernel.tensors.values()) for shape in kernel.shapes
    ]
    largest = kernel.shapes[sizes.index(max(sizes))]
    with tempfile.TemporaryDirectory() as name:
        folder, cache = Path(name), Path(name, "cache")

        def measure(shape: dict[str, int]) -> Ended:
            fields = kernel_fields(kernel, str) | {"shapes": [shape], "served": None, "dims": None, "over_cap": None}
            contract = {"version": 1, "sets": {"one": {"kernels": {kernel.name: fields}}}}
            (folder / "contract.yaml").write_text(json.dumps(contract))
            return kernelgate(checkout, folder, cache, "run", *OPTIONS, "--check", "bound", "--check", "repeat")

        measure(largest)
        usual = measure(largest)
        for dim in ("rows", "n"):
            title = f"{kernel.name} with {dim}={10 * largest[dim]} against {largest[dim]}"
            yield from _ratios(title, usual, measure(largest | {dim: 10 * largest[dim]}))


def _ratios(title: str, small: Ended, large: Ended) -> Iterator[Figure]:
    """The parent's share is shown apart, since the workers' would hide a cost that grows with the square."""
    for process, before, after in (("parent", small.parent, large.parent), ("worker", small.workers, large.workers)):
        if process == "parent" or before.cpu_seconds > 0.5:
            for measure, unit, a, b in zip(("time", "memory"), ("s", "MB"), before, after, strict=True):
                detail = f"{b:.4g} {unit} against {a:.4g}"
                yield Figure(f"{title}: the {process}'s {measure}", b / a, "x", detail, at_most=10)


if __name__ == "__main__":
    measures = {"kernels": ten_times_the_kernels, "case": ten_times_the_case}
    parser = checkout_parser(__doc__)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    for checkout in filter(None, (ROOT, options.against)):
        print(f"\n{checkout}\n")
        for name in options.names or measures:
            for figure in measures[name](checkout):
                print(figure.table_row(), flush=True)
