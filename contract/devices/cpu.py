"""The cpu backend: the emulator behind the interface of a device."""

import functools
import struct
import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from contract import emulator
from contract.compile.cache import cached
from contract.compile.entries import Entry
from contract.compile.modules import Binary
from contract.devices.coverage import Coverage
from contract.devices.device import Allocation, Buffer, Conditions, Device, SparseBuffer
from contract.devices.failures import CannotRun, Crashed, Diagnostic, TimedOut
from contract.devices.launch_limits import Launch, cluster_of
from contract.devices.machine import EMULATED_ARCH
from contract.devices.tensor_maps import TensorMap
from contract.emulator.results import host_address
from contract.spec.targets import capability

# A read of unwritten shared memory is often discarded, so it fails `written` only where it reaches an output.
_CHECK_OF_FAULT = {"out of bounds": "guards", "misaligned": "guards", "race": "race", "unwritten shared": None}
_NO_FUSING = {"--fmad=false", "-fmad=false"}


class CpuDevice(Device):
    is_gpu = False
    xp = np

    def __init__(self, arch: str = EMULATED_ARCH) -> None:
        super().__init__(arch)
        self._programs: weakref.WeakKeyDictionary[Binary, emulator.Program] = weakref.WeakKeyDictionary()
        self._remarks: dict[tuple[str, str], list[Diagnostic]] = {}
        self._reached: set[tuple[Binary, str, bytes]] = set()

    def place(self, name: str, buffer: Buffer) -> Allocation:
        slot = self.allocations.free_slot()
        allocation = Allocation(name, emulator.address(slot), buffer.size, buffer, host_address(buffer.data))
        return self.allocations.add(allocation, slot)

    def prepare(self, module: Binary, entry: Entry, name: str) -> list[Diagnostic]:
        if module not in self._programs or (module.key, entry.symbol) not in self._remarks:
            try:
                program = self._program(module)
                program.prepare(entry.symbol)
            except emulator.Unsupported as error:
                raise CannotRun(f"the cpu backend cannot run {name}: {error}") from None
            self._remarks[module.key, entry.symbol] = [
                Diagnostic(None, f"{name} may differ from a GPU in its last bits: {reason}", explains=False)
                for reason in program.inexact(entry.symbol)[:1]
            ]
        return self._remarks[module.key, entry.symbol]

    def variable(self, module: Binary, symbol: str, size: int) -> np.ndarray:
        try:
            return self._program(module).variable(symbol)
        except emulator.Unsupported as error:
            raise CannotRun(str(error)) from None

    def with_device_addresses(self, argument: bytes) -> bytes:
        """PyTorch's tensors have host addresses, which lie too close together to tell whose a stray access is."""
        translated = bytearray(argument)
        for index, word in enumerate(struct.unpack_from(f"<{len(argument) // 8}Q", argument)):
            if word >> 16 and (found := self.allocations.find(word)):
                struct.pack_into("<Q", translated, 8 * index, found[0].address + found[1])
        return bytes(translated)

    def tensor_map(self, tensor: TensorMap) -> bytes:
        if found := self.allocations.find(tensor.address):
            tensor = replace(tensor, address=found[0].address + found[1])
        return super().tensor_map(tensor)

    def launch(
        self, module: Binary, entry: Entry, launch: Launch, arguments: Sequence[bytes], conditions: Conditions
    ) -> list[Diagnostic]:
        program, cluster = self._program(module), cluster_of(launch, entry)
        launch = launch if cluster == launch.cluster else replace(launch, cluster=cluster)
        buffers = [
            emulator.GlobalBuffer(each.name, each.buffer.data, isinstance(each.buffer, SparseBuffer))
            if each and each.buffer
            else None
            for each in self.allocations.by_slot()
        ]
        run = functools.partial(
            program.launch,
            *(entry.symbol, launch.grid, launch.block, launch.shared, arguments, buffers),
            schedule=conditions.schedule,
            stray_byte=conditions.guard,
            shared_byte=conditions.fill,
            cluster=launch.cluster,
        )
        try:
            outcome = conditions.sample.launch(launch, run) if conditions.sample else run()
        except emulator.Trap as error:
            raise Crashed(f"{launch} crashed: {error}", _diagnostics(launch, error.faults)) from None
        except emulator.Hang as error:
            raise TimedOut(f"{launch} does not finish: {error}", _diagnostics(launch, error.faults)) from None
        except emulator.Unsupported as error:
            raise CannotRun(f"the cpu backend cannot run {launch.entry}: {error}") from None
        self.steps += outcome.steps
        self._reached.add((module, entry.symbol, outcome.reached))
        print(outcome.printed, end="")
        return _diagnostics(launch, outcome.faults)

    def take_coverage(self) -> Coverage:
        launches, self._reached = self._reached, set()
        return Coverage.joined(
            Coverage.of_launch(tuple(self._program(module).lines(symbol)), reached)
            for module, symbol, reached in launches
        )

    def spread(self, pool: np.ndarray, rows: int, seed: int, turn: int) -> np.ndarray:
        return pool.take(np.random.default_rng(seed).integers(0, len(pool), rows), axis=0)

    def _program(self, module: Binary) -> "emulator.Program":
        if module not in self._programs:
            major, minor = capability(self.arch)
            fuse = not _NO_FUSING & set(module.source.flags)
            self._programs[module] = emulator.Program(
                module.compiled.ptx, cached, fuse=fuse, capability=10 * major + minor
            )
        return self._programs[module]


def _diagnostics(launch: Launch, faults: Sequence[emulator.Fault]) -> list[Diagnostic]:
    return [Diagnostic(_CHECK_OF_FAULT[fault.kind], f"in {launch}: {fault.message}") for fault in faults]
