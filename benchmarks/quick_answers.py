"""Times the commands that should answer at once: help, `list`, a contract's error, and `--changed`.

    python benchmarks/quick_answers.py [--against CHECKOUT] [--set NAME ...]

Each time is the median of five runs. The other checkout has no `--changed`, so its figure there is one warm run.
"""

import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from commands import checkout_parser, kernelgate
from figures import ROOT, Figure

RUNS = 5
AT_ONCE, UNCHANGED = 0.3, 1.5
MISTAKES = {"a misspelt key": ("reference:", "refrence:"), "an unknown type": ("16[rows", "17[rows")}


def median_of(measure: Callable[[], float]) -> float:
    measure()  # it writes the bytecode
    return statistics.median(measure() for _ in range(RUNS))


def start_up(against: Path | None = None) -> Iterator[Figure]:
    def figure(title: str, folder: Path, *arguments: str, code: int = 0, is_first: bool = False) -> Figure:
        def seconds(checkout: Path) -> float:
            if is_first:
                shutil.rmtree(cache, ignore_errors=True)
            return kernelgate(checkout, folder, cache, *arguments, code=code).seconds

        before = f"{median_of(lambda: seconds(against)):.2f} s before" if against else ""
        return Figure(title, median_of(lambda: seconds(ROOT)), " s", before, at_most=AT_ONCE)

    with tempfile.TemporaryDirectory() as name:
        cache = Path(name, "cache")
        starter = shutil.copytree(ROOT / "contract/starter/project", Path(name, "starter"))
        # The older contract can be read by both checkouts.
        suite = _copy_of_suite(against or ROOT, Path(name, "suite"))
        yield figure("`--help`", starter, "--help")
        for project, folder in (("the starter project", starter), ("the bundled suite", suite)):
            yield figure(f"`list` of {project}", folder, "list")
            yield figure(f"`list` of {project}, the first time", folder, "list", is_first=True)
            for mistake, (old, new) in MISTAKES.items():
                start, _, end = (folder / "contract.yaml").read_text().rpartition(old)
                (folder / "wrong.yaml").write_text(start + new + end)
                yield figure(f"{mistake} late in {project}", folder, "run", "--contract", "wrong.yaml", code=2)


def unchanged(against: Path | None = None, sets: Sequence[str] = ("nvfp4-experts",)) -> Iterator[Figure]:
    arguments = ["run", *(word for name in sets for word in ("--set", name))]
    with tempfile.TemporaryDirectory() as cache:
        before = ""
        if against:
            warm = [kernelgate(against, against, Path(cache), *arguments) for _ in range(2)][1]
            before = f"{warm.seconds:.1f} s before"
        kernelgate(ROOT, ROOT, Path(cache), *arguments)

        def seconds() -> float:
            ended = kernelgate(ROOT, ROOT, Path(cache), *arguments, "--changed")
            results = [line for line in ended.output.splitlines() if line.endswith(")")]
            if fresh := [line for line in results if line.startswith(("pass ", "red ", "not run "))]:
                raise SystemExit("These were not reused:\n" + "\n".join(fresh))
            return ended.seconds

        title = f"{', '.join(sets)} with `--changed` and nothing changed"
        yield Figure(title, median_of(seconds), " s", before, at_most=UNCHANGED)


def _copy_of_suite(checkout: Path, folder: Path) -> Path:
    for name in ("kernels", "references", "controls"):
        shutil.copytree(checkout / name, folder / name)
    shutil.copy(checkout / "contract.yaml", folder)
    return folder


if __name__ == "__main__":
    parser = checkout_parser(__doc__)
    parser.add_argument("--set", action="append", dest="sets", metavar="NAME", help="default: nvfp4-experts")
    options = parser.parse_args()
    for figures in (start_up(options.against), unchanged(options.against, options.sets or ["nvfp4-experts"])):
        for each in figures:
            print(each.table_row(), flush=True)
