"""One launch of a kernel, as a device checks and records it."""

from dataclasses import dataclass, field

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Launch:
    entry: str
    grid: Triple
    block: Triple
    shared: int
    most_shared: int | None = field(default=None, kw_only=True, compare=False)
    """The dynamic shared memory that host code has opted in to. For its own launches the checker opts in to any."""

    def __str__(self) -> str:
        shared = f", {self.shared:,} bytes of dynamic shared memory" if self.shared else ""
        return f"{self.entry} (grid {self.grid}, block {self.block}{shared})"
