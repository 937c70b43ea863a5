"""One thing to try: sizes, options, and the recipe for the inputs."""

import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from contract.spec.model import Dims, Kernel, Params
from contract.spec.tensors import ROWS

GPU_SIZED = ("served", "large edge", "wide")
STREAM_TWISTS = {"side": "on a side stream", "graph": "in a CUDA graph", "concurrent": "on two streams at once"}
MEMCHECKED, RACECHECKED = "under compute-sanitizer", "under compute-sanitizer's racecheck"


@dataclass(frozen=True)
class Case:
    dims: Dims
    params: Params
    origin: str
    """shape or served, which the contract declares; or edge, corner, option, large edge, over_cap or wide."""
    seed: int = 0
    pattern: str = "dense"
    focus: str = ""
    """The input that the pattern, or `wide`, is about. The others hold ordinary values."""
    variant: int = 0
    routing: str = "even"
    skip: int = -1
    twist: str = ""
    """Something unusual about how the case is run, in words for the report."""
    saved_inputs: tuple[Path, dict[str, float | None]] | None = None
    """A reproducer's folder of inputs and their quanta, in place of the recipe."""

    @property
    def values(self) -> dict[str, Any]:
        return {**self.dims, **self.params}

    @property
    def rows(self) -> int:
        return self.dims.get(ROWS, 1)

    @property
    def needs_gpu(self) -> bool:
        return self.origin in GPU_SIZED or self.twist in STREAM_TWISTS.values()

    @property
    def is_sanitized(self) -> bool:
        return self.twist in (MEMCHECKED, RACECHECKED)

    @property
    def is_large(self) -> bool:
        return self.origin in (*GPU_SIZED, "over_cap")

    @functools.cached_property
    def id(self) -> str:
        """What `--case` takes. The same case has the same id in every kernel, check and seed."""
        recipe = (self.pattern, self.focus, self.variant, self.routing, self.skip, self.is_large, self.twist)
        return hashlib.sha256(repr((sorted(self.values.items()), recipe)).encode()).hexdigest()[:10]

    def but(self, **changes: Any) -> "Case":
        return replace(self, saved_inputs=None, **changes)

    def resized(self, **sizes: int) -> "Case":
        """With other sizes for those of these dims that it has."""
        dims = {name: sizes.get(name, size) for name, size in self.dims.items()}
        origin = "edge" if self.origin == "shape" and dims != self.dims else self.origin
        return replace(self, dims=dims, origin=origin, saved_inputs=None)

    def describe(self, kernel: Kernel) -> str:
        options = {name: value for name, value in self.params.items() if len(kernel.params[name]) > 1}
        parts = [", ".join(f"{name}={value}" for name, value in (self.dims | options).items())]
        focus = f" in {self.focus}" if self.focus in kernel.inputs and self.origin != "wide" else ""
        parts.append(f"{self.pattern} value{'s' * (self.pattern != 'every')}{focus}")
        if kernel.route:
            parts.append(f"{self.routing} routing" + (f", skip={self.skip}" if self.skip >= 0 else ""))
        return "; ".join([*parts, *filter(None, [self.twist]), f"seed {self.seed}"])


def buffer_bytes(kernel: Kernel, values: dict[str, Any]) -> int:
    return sum(tensor.total_bytes(values) for tensor in kernel.tensors.values())


def output_bytes(kernel: Kernel, values: Mapping[str, Any]) -> int:
    return sum(tensor.total_bytes(values) for tensor in kernel.outputs.values())


def distinct(cases: list[Case]) -> list[Case]:
    by_id: dict[str, Case] = {}
    for case in cases:
        by_id.setdefault(case.id, case)
    return list(by_id.values())
