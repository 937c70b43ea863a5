"""A whole run of `kernelgate bench`: the checks on every core, then the timing in one worker with the GPU to itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from contract.bench import quiet
from contract.bench.arms import Comparison, describe_shape, dims_for
from contract.bench.checks import Checked, ask, check_arm, failure_of
from contract.devices.probe import Machine
from contract.errors import NoVerdict
from contract.gates.table import TIMES
from contract.gates.timing import Entrant, Heat, HeatResult
from contract.runner.ledger import Job
from contract.runner.pool import Pool
from contract.spec.model import Dims


@dataclass(frozen=True)
class Settings:
    machine: Machine
    rounds: int
    seed: int = 0
    jobs: int | None = None
    timeout: float | None = None
    allows_busy: bool = False


@dataclass(frozen=True)
class AtShape:
    dims: Dims
    arms: list[str]
    """Those that allow the shape, in the order of the timings."""
    result: HeatResult | None
    reason: str = ""
    """Why there is no result."""
    has_failed: bool = False


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    checks: dict[str, Checked]
    shapes: list[AtShape] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return any(each.failure for each in self.checks.values()) or any(each.has_failed for each in self.shapes)


def bench(
    comparisons: Sequence[Comparison], settings: Settings, say: Callable[[str], None]
) -> tuple[list[Compared], list[str]]:
    """Also returns what was found to be busy, where that is allowed."""
    busy: list[str] = []

    def note(objections: list[str]) -> None:
        if objections and not settings.allows_busy:
            raise NoVerdict(f"not timed, because {' and '.join(objections)}. Wait, or pass --allow-busy")
        busy.extend(objections)

    # The load average is read only now, since the checks raise it.
    note(quiet.look_at_host() + quiet.look_at_gpu())
    kernels = [kernel for comparison in comparisons for kernel in comparison.arms.values()]
    say(f"Checking gate 1 and same_as for {len(kernels)} arm{'s' * (len(kernels) > 1)} on {settings.machine}")
    with Pool(settings.machine, settings.jobs, settings.timeout) as pool:
        checks = dict(pool.drive((kernel, check_arm(kernel, settings.seed)) for kernel in kernels))
    results = [Compared(each, {name: checks[kernel] for name, kernel in each.arms.items()}) for each in comparisons]
    note(quiet.look_at_gpu())
    with Pool(settings.machine, 1, settings.timeout) as pool:
        for compared in results:
            for shape in () if compared.has_failed else compared.comparison.shapes:
                say(f"Timing {compared.comparison.title} at {describe_shape(shape)}")
                compared.shapes.append(_time(pool, compared, shape, settings))
                note(quiet.look_at_gpu(has_worker=True))
    return results, list(dict.fromkeys(busy))


def _time(pool: Pool, compared: Compared, shape: Dims, settings: Settings) -> AtShape:
    entrants = {
        name: Entrant(kernel, dims, build)
        for name, kernel in compared.comparison.arms.items()
        if (dims := dims_for(kernel, shape)) and (build := compared.checks[name].build)
    }
    first = next(iter(entrants.values()))
    heat = Heat(
        first.dims,
        first.kernel.defaults,
        "served",
        settings.seed,
        entrants=(*entrants.values(),),
        rounds=settings.rounds,
    )
    ((_, outcome),) = pool.drive([(None, ask(first.kernel, Job(0, TIMES, heat)))])
    if outcome.status != "held":
        return AtShape(shape, list(entrants), None, failure_of(outcome), outcome.status not in ("not run", "declined"))
    for (name, entrant), timing in zip(entrants.items(), outcome.answer.timings, strict=True):
        if timing.build != entrant.build:
            raise NoVerdict(f"the binary of '{name}' that was timed is not the one that was checked")
    return AtShape(shape, list(entrants), outcome.answer)
