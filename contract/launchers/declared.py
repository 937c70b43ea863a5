"""Launches of entries that the contract declares, or that a Python function lists with `module.launch`."""

import contextlib
import itertools
import zlib
from collections.abc import Sequence
from functools import cache, cached_property, partial

from contract.cases.case import Placing
from contract.compile.code import Code, describe_code
from contract.compile.entries import Entry, find_entry
from contract.compile.modules import Binary, UnknownEntry, build_module
from contract.compile.nvrtc import CompileFailed
from contract.devices.device import Device
from contract.devices.dry_run import dry_device
from contract.devices.failures import LaunchRefused
from contract.devices.launch_limits import Launch
from contract.devices.session import Announce, Session
from contract.devices.trace import Trace
from contract.errors import Location, Refused
from contract.launchers.arguments import View, Views, WrongArguments, pack_arguments, with_maps_encoded
from contract.launchers.launcher import BoundSteps, Build, Launcher, Step, Values, call_python, noting_the_ending
from contract.launchers.module import Module, PlannedLaunch, triple
from contract.spec.functions import Function
from contract.spec.model import Kernel, LaunchSpec, Steps, filled_in
from contract.spec.targets import NEWEST_TARGETS


class DeclaredLauncher(Launcher):
    plans_ahead = True
    allocates = False

    def __init__(self, kernel: Kernel, device: Device, announce: Announce, expected: Sequence[Values] = ()) -> None:
        super().__init__(kernel, device, announce, expected)
        self._views = Views(kernel)
        self._entries_by_arch: dict[str, dict[str, Location]] = {}
        """A launcher may choose by architecture, and one GPU's entries need not compile for another."""
        self._modules: dict[str, Binary | CompileFailed] = {}
        self._expected_entries = list(self._entries)
        self._traced_entries: dict[str, Entry | None] = {}

    @staticmethod
    def takes(kernel: Kernel) -> bool:
        return kernel.source is not None

    def bind(self, session: Session, values: Values) -> BoundSteps:
        """No launch runs unless all of them fit."""
        setup, launches = self._plan(values, session.conditions.arrangement, session.target)
        self.entries_used.update(launch.entry for launch in (*setup, *launches))
        module = self._module(session.target)
        device = dry_device(session.target) if session.target else session.device
        session.place_buffers(self.kernel, values)

        def address_of(view: View) -> int:
            return session.address(view.buffer) + view.offset

        def step(launch: PlannedLaunch) -> Step:
            entry, args = module.entries[launch.entry], with_maps_encoded(launch.args, address_of, device.tensor_map)
            typed = self._module().entries.get(launch.entry, entry)
            with self.blaming_arguments(launch.where, values):
                arguments = pack_arguments(args, launch.texts, launch.entry, typed, address_of)
            session.check(entry, launch)
            return launch.entry, partial(session.launch, module, entry, launch, arguments)

        steps = BoundSteps([step(launch) for launch in setup], [step(launch) for launch in launches])
        for name in dict.fromkeys(launch.entry for launch in (*setup, *launches)):
            session.prepare(module, module.entries[name], name)
        return steps

    def call(self, session: Session, values: Values) -> None:
        Session.launch_together([(session, self.bind(session, values).in_order)])

    def dry_run(self, values: Values, target: str | None = None) -> list[Launch]:
        with Session(dry_device(self.device.arch), self.announce, target=target) as session:
            self.call(session, values)
            return session.record.launches

    def trace(self, values: Values) -> Trace:
        trace, module = Trace(), self._expected_module
        session = Session(dry_device(self.device.arch), self.announce, trace=trace)
        with noting_the_ending(trace):
            for launch in itertools.chain(*self._launches_at(values, None, self.own_arch)):
                if launch.entry not in self._traced_entries:
                    self._traced_entries[launch.entry] = find_entry(module.compiled, launch.entry)
                entry = self._traced_entries[launch.entry]
                if entry is None or not trace.has_room_for(launch):
                    trace.add(launch)
                    continue
                try:
                    args = with_maps_encoded(launch.args, _some_address, session.device.tensor_map)
                    arguments = pack_arguments(args, launch.texts, launch.entry, entry, _some_address)
                except WrongArguments as error:
                    if launch.entry in module.entries:
                        raise LaunchRefused(str(error)) from None
                    trace.add(launch)  # the types of its parameters are not known yet
                else:
                    trace.add(launch, entry.symbol, module.compiled.ptx, arguments)
                session.check(entry, launch)
        return trace

    def compile(self) -> None:
        self._module()

    def code(self) -> Code:
        return describe_code(self._module())

    def build(self) -> Build:
        return Build(self.code().machine_code, tuple(sorted(self._entries)))

    def include(self, entries: Sequence[str]) -> None:
        self._add_entries(dict.fromkeys(entries, self.kernel.where), self.own_arch)

    def identity(self, values: Values) -> object:
        assert self.kernel.source is not None
        return self.kernel.source.fingerprint, self.planned(values, self.own_arch)

    def planned(self, values: Values, target: str) -> list[tuple[Launch, str]]:
        return [(launch, repr(launch.args)) for launch in itertools.chain(*self._launches_at(values, None, target))]

    @property
    def _entries(self) -> dict[str, Location]:
        return self._entries_for(self.own_arch)

    def _entries_for(self, arch: str) -> dict[str, Location]:
        if arch not in self._entries_by_arch:
            self._entries_by_arch[arch] = {}
            for values in self.expected:
                with contextlib.suppress(Refused, LaunchRefused):
                    self._plan(values, target=arch)
        return self._entries_by_arch[arch]

    @cached_property
    def _expected_module(self) -> Binary:
        """The same whatever this launcher has been asked to run since it was made."""
        assert self.kernel.source is not None
        if len(self._entries) == len(self._expected_entries):
            return self._module()
        return build_module(self.kernel.source, self._expected_entries, self.own_arch)

    def _add_entries(self, entries: dict[str, Location], arch: str) -> None:
        if entries.keys() - self._entries_for(arch).keys():
            self._entries_by_arch[arch] = entries | self._entries_for(arch)
            self._modules.pop(arch, None)

    def _is_for_another_gpu(self) -> bool:
        """An entry that an `#if` leaves out here is no mistake in the contract."""
        source = self.kernel.source
        assert source is not None
        is_conditional = any("__CUDA_ARCH" in text for text in source.files.values())
        for target in (*self.kernel.targets, *NEWEST_TARGETS) if is_conditional else ():
            with contextlib.suppress(UnknownEntry, CompileFailed):
                return bool(build_module(source, list(self._entries), target))
        return False

    def _module(self, arch: str | None = None) -> Binary:
        assert self.kernel.source is not None
        arch = arch or self.own_arch
        if arch not in self._modules:
            names, own = list(self._entries_for(arch)), {} if arch == self.own_arch else self._module().entries
            typed = arch == self.own_arch or any(name not in own or own[name].symbol != name for name in names)
            try:
                self._modules[arch] = build_module(self.kernel.source, names, arch, typed=typed)
            except UnknownEntry as error:
                if not self.kernel.is_control and arch == self.own_arch and not self._is_for_another_gpu():
                    raise self._entries[error.name].error(str(error)) from None
                self._modules[arch] = CompileFailed(str(error))
            except CompileFailed as error:
                self._modules[arch] = error
        module = self._modules[arch]
        if isinstance(module, CompileFailed):
            raise module.with_traceback(None)
        return module

    def _plan(
        self, values: Values, arrangement: Placing | None = None, target: str | None = None
    ) -> tuple[list[PlannedLaunch], list[PlannedLaunch]]:
        arch = target or self.own_arch
        setup, launches = self._launches_at(values, arrangement, arch)
        self._add_entries({launch.entry: launch.where for launch in (*setup, *launches)}, arch)
        return setup, launches

    def _launches_at(
        self, values: Values, arrangement: Placing | None, arch: str
    ) -> tuple[list[PlannedLaunch], list[PlannedLaunch]]:
        """Those of `setup`, and those of `launch`. A launcher's `Refused` passes through."""
        kernel = self.kernel
        offered = self.scalars(values, arrangement) | self._views.at(values, arrangement)
        setup = self._launches(kernel.setup, self.for_setup(offered), arch) if kernel.setup else []
        return setup, self._launches(kernel.launch, offered, arch)

    def _launches(self, steps: Steps, offered: Values, arch: str) -> list[PlannedLaunch]:
        if not isinstance(steps, Function):
            return [_evaluated(spec, offered) for spec in steps if isinstance(spec, LaunchSpec)]
        steps.load()
        recorder = Module(steps.where, arch)
        self.announce(f"the launcher {steps}")
        try:
            call_python(steps, {**offered, "module": recorder})
        finally:
            self.announce(None)
            self.chooses_by_target |= recorder.has_told_arch
        return recorder.launches


def _some_address(view: View) -> int:
    """Aligned as a real one is, and the same in every dry run."""
    return _some_start(view.buffer) + view.offset


@cache
def _some_start(buffer: str) -> int:
    return (1 << 62) + (zlib.crc32(buffer.encode()) % (1 << 20) << 42)


def _evaluated(spec: LaunchSpec, offered: Values) -> PlannedLaunch:
    return PlannedLaunch(
        entry=filled_in(spec.entry, offered),
        grid=triple([size.size(offered) for size in spec.grid]),
        block=triple([size.size(offered) for size in spec.block]),
        shared=spec.shared.size(offered),
        args=tuple(argument(offered) for argument in spec.args),
        cluster=triple([size.size(offered) for size in spec.cluster]) if spec.cluster else None,
        where=spec.where,
        texts=tuple(argument.text for argument in spec.args),
    )
