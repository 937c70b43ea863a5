"""A PTX module, whose entries are translated as they are needed."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .codegen.kernel import Translation, translate_entry
from .launch import DEFAULT_MAX_STEPS, Dimensions, LaunchSettings, LoadedKernel
from .llvm.jit import Cache
from .ptx.parser import parse_module
from .results import ChosenBlocks, GlobalBuffer, LaunchResult, Unsupported
from .stored import stored_translation
from .variables import ModuleVariables


class Program:
    def __init__(self, ptx: str, cache: Cache | None = None, *, fuse: bool = True, capability: int = 0) -> None:
        """`fuse` is False for --fmad=false. `capability`, such as 90, is the GPU's, or else the PTX's target."""
        self._module, self._digest = parse_module(ptx), hashlib.sha256(ptx.encode()).hexdigest()
        self._module.capability = capability or self._module.capability
        self._variables = ModuleVariables(self._module)
        self._cache, self._fuse = cache, fuse
        self._translations: dict[str, Translation] = {}
        self._kernels: dict[str, LoadedKernel] = {}

    def prepare(self, entry: str) -> None:
        """Translates an entry and what it calls. Raises Unsupported."""
        if entry not in self._kernels:
            self._kernels[entry] = LoadedKernel(self._translation(entry), self._cache)

    def inexact(self, entry: str) -> list[str]:
        """Why this entry's bits may differ from an H100's."""
        reasons = self._translation(entry).listing.inexact
        return [f"`{where.opcode}` at {where.location}: {reason}" for reason, where in reasons.items()]

    def lines(self, entry: str) -> list[frozenset[str]]:
        """The source lines of each basic block, as "file:line"."""
        return self._translation(entry).listing.lines

    def variable(self, name: str) -> NDArray[np.uint8]:
        """The memory of a __device__ or __constant__ variable."""
        if name not in self._variables.by_name:
            raise Unsupported(f"The PTX has no variable named `{name}`.")
        variable = self._variables.by_name[name]
        self._variables.address_of(variable)
        return self._variables.memory[variable]

    def launch(
        self,
        entry: str,
        grid: Dimensions,
        block: Dimensions,
        shared_bytes: int,
        arguments: Sequence[bytes],
        buffers: Sequence[GlobalBuffer | None],
        *,
        schedule: int = 0,
        stray_byte: int = 0xFF,
        shared_byte: int = 0xFF,
        watch_shared: bool = True,
        max_steps: int = DEFAULT_MAX_STEPS,
        chosen: ChosenBlocks | None = None,
        cluster: Dimensions | None = None,
    ) -> LaunchResult:
        """Runs an entry. Raises Trap or Hang.

        `arguments` are the bytes of each parameter, with pointers from `address`; a buffer's address on the host works
        too, more slowly. Schedule 0 runs blocks, warps and lanes in order, 1 in reverse, and any other shuffles them
        with that seed. A read out of bounds gives `stray_byte`, and shared and local memory start as `shared_byte`.
        `max_steps` bounds the work of a cluster, which is one block unless `cluster` says otherwise.
        """
        self.prepare(entry)
        settings = LaunchSettings(schedule, stray_byte, shared_byte, watch_shared, max_steps, chosen, cluster)
        return self._kernels[entry].launch(grid, block, shared_bytes, arguments, buffers, settings)

    def _translation(self, entry: str) -> Translation:
        if entry not in self._translations:
            function = self._module.functions.get(entry)
            if function is None or not function.is_entry:
                raise Unsupported(f"The PTX has no entry named `{entry}`.")
            translate = partial(translate_entry, self._module, function, self._variables, self._fuse, self._cache)
            key = f"{self._digest} {entry} {self._fuse} {self._module.capability}"
            self._translations[entry] = stored_translation(key, translate, self._variables, self._cache)
        return self._translations[entry]
