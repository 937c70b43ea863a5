"""Cuts a run into shards whose verdicts do not depend on each other."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import contract
from contract.errors import NoVerdict
from contract.spec.files import files_of
from contract.spec.model import Contract, Control, Kernel


@dataclass(frozen=True)
class Shard:
    index: int
    """From 1."""
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def part_of(self, kernels: list[Kernel], controls: list[Control]) -> tuple[list[Kernel], list[Control]]:
        mine = {kernel for family in families(kernels, controls)[self.index - 1 :: self.count] for kernel in family}
        return [kernel for kernel in kernels if kernel in mine], [control for control in controls if control.of in mine]


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise NoVerdict(f"--shard takes I/N, with I from 1 to N, such as 2/4; '{text}' is not that")
    return Shard(int(match[1]), int(match[2]))


def families(kernels: Sequence[Kernel], controls: Sequence[Control]) -> list[set[Kernel]]:
    """Kernels tied by `same_as` stay together, because each one's verdict looks at the other's."""
    groups: list[set[Kernel]] = []
    for kernel in [*kernels, *(control.of for control in controls)]:
        tied = {kernel, kernel.same_as or kernel}
        groups = [group for group in groups if not group & tied] + [tied.union(*(g for g in groups if g & tied))]
    return sorted(groups, key=lambda group: min(kernel.where.line for kernel in group))


def sources_fingerprint(loaded: Contract, kernels: Sequence[Kernel]) -> str:
    """Equal on two machines that hold the same project, wherever it lies."""
    files = {loaded.file: loaded.file.read_bytes()}
    for kernel in kernels:
        files |= files_of(kernel) if not kernel.is_control else {}
    named = sorted((os.path.relpath(file, loaded.file.parent), content) for file, content in files.items())
    planted = [sorted(files_of(kernel).values()) for kernel in kernels if kernel.is_control]
    stored = [t.values.file.stat().st_size for kernel in kernels for t in kernel.inputs.values() if t.values.file]
    return hashlib.sha256(repr((contract.__version__, named, planted, stored)).encode()).hexdigest()
