"""One call of a kernel on a device: buffers in, launches, outputs out, with an eye on guards and inputs."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from contract.compile.modules import Binary, UnknownEntry, build_module
from contract.compile.nvrtc import CompileFailed
from contract.devices.device import Conditions, Device
from contract.devices.failures import LaunchRefused, Sighting
from contract.devices.limits import limit_broken
from contract.devices.memory import Memory
from contract.errors import Location, Refused
from contract.launchers.arguments import DoesNotFit, WrongArguments, pack_arguments
from contract.launchers.launches import Launch, launch_scalars, plan_launches
from contract.launchers.libraries import call_library, load_library
from contract.numerics import Encoded
from contract.spec.functions import Function
from contract.spec.model import Kernel

Values = Mapping[str, Any]
Tensors = dict[str, Encoded]
Announce = Callable[[str | None], None]
"""Told each launch as it starts, and None as it ends, so that a crash or a hang can be blamed on it."""


class Executor:
    def __init__(self, kernel: Kernel, device: Device, announce: Announce, expected: Iterable[Values] = ()) -> None:
        """The entries launched at the `expected` shapes are compiled together; any other costs one more compile."""
        self.kernel, self.device, self._announce = kernel, device, announce
        self._entries: dict[str, Location] = {}
        for values in expected if kernel.source else ():
            with contextlib.suppress(Refused, LaunchRefused):
                self._entries |= {launch.entry: launch.where for launch in self._plan(values)}
        self._modules: dict[str, Binary | CompileFailed] = {}
        self._launchable: set[str] = set()

    @property
    def on_gpu(self) -> bool:
        return self.device.is_gpu and self.kernel.arrays != "numpy"

    def module(self, launches: Iterable[Launch], arch: str | None = None) -> Binary:
        assert self.kernel.source is not None
        arch = arch or self._own_arch
        if new := {launch.entry: launch.where for launch in launches if launch.entry not in self._entries}:
            self._entries |= new
            self._modules.clear()
        if arch not in self._modules:
            typed = arch == self._own_arch or any(e.symbol != name for name, e in self.module(()).entries.items())
            try:
                self._modules[arch] = build_module(self.kernel.source, list(self._entries), arch, typed=typed)
            except UnknownEntry as error:
                if not self.kernel.is_control and arch == self._own_arch:
                    raise self._entries[error.name].error(str(error)) from None
                self._modules[arch] = CompileFailed(str(error))
            except CompileFailed as error:
                self._modules[arch] = error
        module = self._modules[arch]
        if isinstance(module, CompileFailed):
            raise module.with_traceback(None)
        return module

    def rehearse(self, values: Values, target: str | None = None, arrangement: str = "") -> list[Launch]:
        """The launches at these dims and params. Raises LaunchRefused if the target, or this device, would."""
        if self.kernel.source is None:
            return []
        launches = self._plan(values, arrangement)
        own = self.module(launches)
        for launch in launches:
            self._arguments(launch, own, lambda view: 0, values)
            if reason := limit_broken(
                launch, self.module((), target).entries[launch.entry], target or self.device.arch
            ):
                raise LaunchRefused(f"{launch} {f'does not fit {target}' if target else 'was refused'}: {reason}")
        return launches

    def require_launchable(self, values: Values) -> None:
        """Saves making inputs that would be refused. Each run still asks the launcher, which may change its mind."""
        if repr(values) not in self._launchable:
            self.rehearse(values)
            self._launchable.add(repr(values))

    def run(
        self, values: Values, inputs: Tensors, conditions: Conditions, seen: list[Sighting], *, large: bool
    ) -> Tensors:
        """`seen` gains the sightings, also those made before a launch fails."""
        launches = self.rehearse(values, arrangement=conditions.arrangement)
        library = load_library(self.kernel, self.device) if self.kernel.arrays else None
        memory = Memory(self.kernel, values, inputs, conditions, self.device if self.on_gpu else None, large=large)
        buffers = memory.buffers
        if library:
            with self.running(f"the launcher {self.kernel.launch}"):
                scalars = launch_scalars(self.kernel, values, conditions.arrangement)
                call_library(self.kernel, library, scalars, memory.by_tensor(), conditions)
        for launch in launches:
            module = self.module(())
            arguments = self._arguments(launch, module, lambda view: self.device.address(buffers, view), values)
            seen += self.device.prepare(module, launch.entry)
            with self.running(str(launch)):
                seen += self.device.launch(module, launch, arguments, buffers, conditions)
        seen += memory.inspect()
        return {name: memory.output(name) for name in self.kernel.outputs}

    @property
    def _own_arch(self) -> str:
        """A target such as sm_90a stands in for the device's sm_90, since the source needs its instructions."""
        return next((t for t in self.kernel.targets if t[:-1] == self.device.arch and t[-1] in "af"), self.device.arch)

    @contextlib.contextmanager
    def running(self, what: str) -> Iterator[None]:
        self._announce(what)
        try:
            yield
        finally:
            self._announce(None)

    def _plan(self, values: Values, arrangement: str = "") -> list[Launch]:
        launchers = [each for each in (self.kernel.launch, self.kernel.setup) if isinstance(each, Function)]
        for launcher in launchers:
            launcher.load()
        with self.running(f"the launcher {launchers[0]}") if launchers else contextlib.nullcontext():
            return plan_launches(self.kernel, values, arrangement)

    def _arguments(self, launch: Launch, module: Binary, address_of: Any, values: Values) -> list[bytes]:
        try:
            return pack_arguments(launch, module.entries[launch.entry], address_of)
        except WrongArguments as error:
            is_declared = any(shape.items() <= values.items() for shape in self.kernel.shapes)
            if self.kernel.is_control or (isinstance(error, DoesNotFit) and not is_declared):
                raise LaunchRefused(str(error)) from None
            raise launch.where.error(str(error)) from None
