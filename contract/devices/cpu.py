"""The cpu backend: the emulator behind the interface of a device."""

import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from contract import emulator
from contract.compile.cache import cache_folder
from contract.compile.modules import Binary
from contract.devices.device import Buffer, Conditions, Device
from contract.devices.failures import CannotRun, Crashed, Sighting, TimedOut
from contract.devices.probe import EMULATED_ARCH
from contract.launchers.launches import Launch, View

# A read of unwritten shared memory is often discarded, so it fails `written` only where it reaches an output.
_CHECK_OF_FAULT = {"out of bounds": "guards", "misaligned": "guards", "race": "repeat", "unwritten shared": None}
_NO_FUSING = {"--fmad=false", "-fmad=false"}


class CpuDevice(Device):
    is_gpu = False
    xp = np

    def __init__(self, arch: str = EMULATED_ARCH) -> None:
        self.arch = arch
        self._programs: weakref.WeakKeyDictionary[Binary, emulator.Program] = weakref.WeakKeyDictionary()
        self._remarks: dict[tuple[str, str], list[Sighting]] = {}

    def address(self, buffers: Mapping[str, Buffer], view: View) -> int:
        return emulator.address(list(buffers).index(view.buffer), view.offset)

    def prepare(self, module: Binary, entry: str) -> list[Sighting]:
        symbol = module.entries[entry].symbol
        if module not in self._programs or (module.key, symbol) not in self._remarks:
            try:
                program = self._program(module)
                program.prepare(symbol)
            except emulator.Unsupported as error:
                raise CannotRun(f"the cpu backend cannot run {entry}: {error}") from None
            self._remarks[module.key, symbol] = [
                Sighting(None, f"{entry} may differ from a GPU in its last bits: {reason}", explains=False)
                for reason in program.inexact(symbol)[:1]
            ]
        return self._remarks[module.key, symbol]

    def launch(
        self,
        module: Binary,
        launch: Launch,
        arguments: Sequence[bytes],
        buffers: Mapping[str, Buffer],
        conditions: Conditions,
    ) -> list[Sighting]:
        try:
            outcome = self._program(module).launch(
                module.entries[launch.entry].symbol,
                launch.grid,
                launch.block,
                launch.shared,
                arguments,
                [emulator.Buffer(name, buffer.data) for name, buffer in buffers.items()],
                schedule=conditions.schedule,
                stray_byte=conditions.guard,
                shared_byte=conditions.fill,
            )
        except emulator.Trap as error:
            raise Crashed(f"{launch} crashed: {error}") from None
        except emulator.Hang as error:
            raise TimedOut(f"{launch} does not finish: {error}") from None
        except emulator.Unsupported as error:
            raise CannotRun(f"the cpu backend cannot run {launch.entry}: {error}") from None
        self.steps += outcome.steps
        print(outcome.printed, end="")
        return [Sighting(_CHECK_OF_FAULT[fault.kind], f"in {launch}: {fault.message}") for fault in outcome.faults]

    def spread(self, pool: np.ndarray, rows: int, seed: int, turn: int) -> np.ndarray:
        return pool.take(np.random.default_rng(seed).integers(0, len(pool), rows), axis=0)

    def _program(self, module: Binary) -> emulator.Program:
        if module not in self._programs:
            folder = cache_folder()
            self._programs[module] = emulator.Program(
                module.compiled.ptx, folder and folder / "emulator", fuse=not _NO_FUSING & set(module.source.flags)
            )
        return self._programs[module]
