"""`launch: {call: ...}`: a C++ function that picks its own kernels, grids and shared memory."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from contract.compile import nvcc
from contract.compile.code import Code
from contract.devices.failures import LaunchRefused, NeedsRealRun
from contract.devices.launch_limits import Launch
from contract.devices.runtime.library import runtime
from contract.devices.session import Session
from contract.devices.trace import Trace
from contract.errors import Refused
from contract.launchers.arguments import Views
from contract.launchers.host.calls import Stream
from contract.launchers.host.dry_runs import dry_run_apart, trace_apart
from contract.launchers.host.program import HostProgram
from contract.launchers.launcher import BoundSteps, Build, Launcher, Step, Values
from contract.spec.functions import Function
from contract.spec.model import STREAM, CallSpec, Kernel, Steps, filled_in


class HostLauncher(Launcher):
    builds_host_code = True

    @staticmethod
    def takes(kernel: Kernel) -> bool:
        return bool(kernel.calls)

    @functools.cached_property
    def program(self) -> HostProgram:
        return HostProgram(self.kernel, self.own_arch, self.expected, on_gpu=self.device.is_gpu)

    def bind(self, session: Session, values: Values) -> BoundSteps:
        kernel, arrangement = self.kernel, session.conditions.arrangement
        offered = self.scalars(values, arrangement) | Views(kernel).at(values, arrangement)
        self.program.expect(offered)
        self._load_program(session)
        session.place_buffers(kernel, values)

        def step(name: str, call: Callable[[], Any]) -> Step:
            def run() -> None:
                with session.running(name), self._serving(session):
                    call()

            return name.removeprefix("the function "), run

        setup = self._bound_calls(session, kernel.setup, self.for_setup(offered))
        launches = self._bound_calls(session, kernel.launch, offered)
        return BoundSteps([step(*each) for each in setup], [step(*each) for each in launches])

    def call(self, session: Session, values: Values) -> None:
        steps = self.bind(session, values)
        try:
            for _, step in steps.setup:
                step()
            session.device.disturb(session.conditions)
            for _, step in steps.launches:
                step()
        finally:
            with session.running(f"the launcher of {self.kernel.name}"):
                session.device.synchronize()  # a crash also shows as an error of the function's next call
        runtime().heap.inspect(session)

    def dry_run(self, values: Values, target: str | None = None) -> list[Launch]:
        if target and not nvcc.can_compile(target):
            raise NeedsRealRun("nvcc {}.{} cannot compile for {}".format(*nvcc.version(), target))
        return dry_run_apart(self, values, target)

    def trace(self, values: Values) -> Trace:
        functions = self._functions_at(values)
        if not self._expected_functions.issuperset(functions):
            return Trace(functions=functions, is_built=False)
        return replace(trace_apart(self, values), functions=functions)

    def built_kernels(self) -> set[str] | None:
        return self.program.kernel_names() if self.kernel.source else None

    def compile(self) -> None:
        self.program.built()

    def code(self) -> Code:
        return self.program.code(self._root_words(), None if self.kernel.is_control else self._launched())

    def build(self) -> Build:
        entries = tuple(f"{count} {name}" for name, count in self.program.signatures)
        return Build(self.program.code((), ()).machine_code, entries)

    def include(self, entries: Sequence[str]) -> None:
        pairs = [entry.split(" ", 1) for entry in entries]
        self.program.include({(name, int(count)): self.kernel.where for count, name in pairs})

    def _functions_at(self, values: Values) -> list[str]:
        return [filled_in(call.function, self.scalars(values, None)) for call in self.kernel.calls]

    @functools.cached_property
    def _expected_functions(self) -> set[str]:
        return {name for values in self.expected for name in self._functions_at(values)}

    def _load_program(self, session: Session) -> None:
        clear_error = self.program.load(session).functions.kernelgate_clear_error
        with runtime().serving(session):
            clear_error()

    @contextlib.contextmanager
    def _serving(self, session: Session) -> Iterator[None]:
        runtime().heap.owner = self
        with runtime().serving(session):
            yield

    def _bound_calls(self, session: Session, steps: Steps, offered: Values) -> list[tuple[str, Callable[[], Any]]]:
        offered = {STREAM: Stream(session.device.current_stream()), **offered}
        bound: list[tuple[str, Callable[[], Any]]] = []
        for call in () if isinstance(steps, Function) else steps:
            assert isinstance(call, CallSpec)
            function, args = self.program.function(call, offered), [argument(offered) for argument in call.args]
            with self.blaming_arguments(call.where, offered):
                texts = [argument.text for argument in call.args]
                run = function.bound(args, texts, lambda view: session.address(view.buffer) + view.offset)
            bound.append((f"the function {function.name}", run))
        return bound

    def _root_words(self) -> set[str]:
        """The names, beyond its `call`s, by which the launcher may reach host code."""
        return set()

    def _launched(self) -> set[str] | None:
        names: set[str] = set()
        try:
            for values in self.expected:
                with contextlib.suppress(Refused, LaunchRefused):
                    names |= {launch.entry for launch in self.dry_run(values)}
        except NeedsRealRun:
            return None
        return names
