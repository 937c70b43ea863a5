"""A PTX module, whose entries are compiled as they are needed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .codegen.kernel import Translation, translate_entry
from .launch import Dimensions, Kernel, Settings
from .llvm.jit import Cache
from .ptx.parser import parse_module
from .results import Buffer, Outcome, Unsupported
from .variables import ModuleVariables

DEFAULT_MAX_STEPS = 2_000_000_000


class Program:
    def __init__(self, ptx: str, cache: Cache | None = None, *, fuse: bool = True) -> None:
        """`fuse` is False for PTX that ptxas would compile with --fmad=false."""
        self._module = parse_module(ptx)
        self._variables = ModuleVariables(self._module)
        self._cache, self._fuse = cache, fuse
        self._translations: dict[str, Translation] = {}
        self._kernels: dict[str, Kernel] = {}

    def prepare(self, entry: str) -> None:
        """Compiles an entry and what it calls. Raises Unsupported."""
        if entry not in self._kernels:
            self._kernels[entry] = Kernel(self._translation(entry), self._cache)

    def inexact(self, entry: str) -> list[str]:
        """Why this entry's bits may differ from an H100's."""
        reasons = self._translation(entry).listing.inexact
        return [f"`{where.opcode}` at {where.location}: {reason}" for reason, where in reasons.items()]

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
        buffers: Sequence[Buffer | None],
        *,
        schedule: int = 0,
        stray_byte: int = 0xFF,
        shared_byte: int = 0xFF,
        watch_shared: bool = True,
        max_steps: int = DEFAULT_MAX_STEPS,
    ) -> Outcome:
        """Runs an entry. Raises Trap or Hang.

        `arguments` are the bytes of each parameter, with pointers from `address`; a buffer's address on the host works
        too, more slowly. Schedule 0 runs blocks, warps and lanes in order, 1 in reverse, and any other shuffles them
        with that seed. A read out of bounds gives `stray_byte`, and shared and local memory start as `shared_byte`.
        `max_steps` bounds the work of a block.
        """
        self.prepare(entry)
        settings = Settings(schedule, stray_byte, shared_byte, watch_shared, max_steps)
        return self._kernels[entry].launch(grid, block, shared_bytes, arguments, buffers, settings)

    def _translation(self, entry: str) -> Translation:
        if entry not in self._translations:
            function = self._module.functions.get(entry)
            if function is None or not function.is_entry:
                raise Unsupported(f"The PTX has no entry named `{entry}`.")
            self._translations[entry] = translate_entry(self._module, function, self._variables, self._fuse)
        return self._translations[entry]
