"""The one interface to every way of calling a kernel."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from contract.cases.case import Placing
from contract.cases.derived import with_usual_scalars
from contract.compile.code import Code
from contract.devices.device import Device
from contract.devices.failures import Crashed, LaunchFailed, LaunchRefused, NeedsRealRun
from contract.devices.launch_limits import Launch
from contract.devices.memory import stride_values
from contract.devices.session import Announce, Session
from contract.devices.trace import Ending, Trace
from contract.errors import Location, NoVerdict, Refused
from contract.launchers.arguments import DoesNotFit, WrongArguments
from contract.launchers.tuning import Tuning
from contract.spec.functions import Function, user_traceback
from contract.spec.model import Kernel
from contract.spec.targets import target_for

Values = Mapping[str, Any]
Step = tuple[str, Callable[[], None]]


@dataclass(frozen=True)
class BoundSteps:
    """A call, with its arguments worked out. Each step has a name, and runs on the session that it was bound to."""

    setup: Sequence[Step]
    launches: Sequence[Step]
    finish: Callable[[], None] = lambda: None
    """Copies what the launcher returned into the outputs."""

    @property
    def in_order(self) -> list[Callable[[], None]]:
        return [step for _, step in (*self.setup, *self.launches)]


@dataclass(frozen=True)
class Build:
    hash: str
    """Of the machine code; for a library, whose code is its own, its name and version."""
    entries: tuple[str, ...] = ()


class StartAgain(BaseException):
    """The launcher has learnt how it must be run, and needs fresh buffers. It passes through the user's code."""


class Launcher(ABC):
    """One kernel on one device. The class attributes say all that a check may know of its kind."""

    uses_device: ClassVar[bool] = True
    sees_launches: ClassVar[bool] = True
    """Whether its launches pass through the session, and so can be held to the limits."""
    may_launch_nothing: ClassVar[bool] = False
    """Whether all its work may turn out to be a library's, so that a check of its launches does not apply."""
    plans_ahead: ClassVar[bool] = False
    """Whether its launches are known, at little cost, before any of them runs."""
    allocates: ClassVar[bool] = True
    """Whether it may take memory and time of its own."""
    builds_host_code: ClassVar[bool] = False
    differs_by_target: ClassVar[bool] = False
    """Whether its compiler makes other code for each architecture, whatever the source says."""
    compiles_variants: ClassVar[bool] = False
    """Whether a kernel is compiled anew for arguments of another size or alignment."""
    lends_arrays: ClassVar[bool] = False
    """Whether a library's code, which the emulator does not watch, can reach the buffers."""
    chooses_by_target = False
    """Whether it has been seen to ask which target its `planned` launches are for."""

    def __init__(self, kernel: Kernel, device: Device, announce: Announce, expected: Sequence[Values] = ()) -> None:
        """What is launched at the `expected` shapes is compiled together; anything else costs one more compile."""
        self.kernel, self.device, self.announce, self.expected = kernel, device, announce, expected
        self.tuning = Tuning()
        self.entries_used: set[str] = set()
        """Those of its runs and dry runs since a job began, if it `plans_ahead`."""

    @cached_property
    def has_kernels(self) -> bool:
        """Whether `sees_launches` has turned out to be true of this kernel."""
        return self.sees_launches

    @staticmethod
    @abstractmethod
    def takes(kernel: Kernel) -> bool: ...

    @abstractmethod
    def bind(self, session: Session, values: Values) -> BoundSteps:
        """Does the slow work too, such as compiling."""

    def call(self, session: Session, values: Values) -> None:
        steps = self.bind(session, values)
        for step in steps.in_order:
            step()
        steps.finish()

    @abstractmethod
    def dry_run(self, values: Values, target: str | None = None) -> list[Launch]:
        """The launches at these dims and params. Raises LaunchRefused if the target, or this device, would."""

    def trace(self, values: Values) -> Trace:
        """A dry run for a search over sizes: it compiles nothing for these values, and a refusal is only noted."""
        return Trace(ending=Ending.NEEDS_A_REAL_RUN)

    def planned(self, values: Values, target: str) -> list[tuple[Launch, str]]:
        """The launches that it would make for a target, and their arguments as text, if that takes no compile."""
        return []

    def built_kernels(self) -> set[str] | None:
        """The names of all the kernels that it could launch, if they are compiled in advance."""
        return None

    def compile(self) -> None:  # noqa: B027
        """Raises CompileFailed if the source does not compile for this device."""

    def code(self) -> Code:
        """For a kernel with a source."""
        raise NotImplementedError

    @abstractmethod
    def build(self) -> Build: ...

    def include(self, entries: Sequence[str]) -> None:  # noqa: B027
        """Makes the binary that of an earlier `build`, which may hold entries that no expected shape launches."""

    def identity(self, values: Values) -> object:
        """Equal for two kernels that are one and the same code, which cannot differ."""
        kernel = self.kernel
        return kernel.source and kernel.source.fingerprint, kernel.arrays, kernel.setup, kernel.launch, values

    @cached_property
    def own_arch(self) -> str:
        """A target such as sm_90a stands in for the device's sm_90, since the source needs its instructions."""
        source = self.kernel.source
        return target_for(self.device.arch, self.kernel.targets, source.files.values() if source else ())

    def scalars(self, values: Values, arrangement: Placing | None) -> dict[str, Any]:
        """The dims and params, with `skip`, the live count and the strides, where `values` does not give them."""
        return stride_values(self.kernel, values, arrangement) | with_usual_scalars(self.kernel, values)

    def for_setup(self, offered: Values) -> dict[str, Any]:
        hidden = self.kernel.batched_names
        return {name: offered[name] for name in offered if name not in hidden}

    @contextlib.contextmanager
    def blaming_arguments(self, where: Location, values: Values) -> Iterator[None]:
        """A value that does not fit only at a derived shape is the kernel's fault. Anything else is the contract's."""
        try:
            yield
        except WrongArguments as error:
            is_declared = any(shape.items() <= values.items() for shape in self.kernel.shapes)
            if self.kernel.is_control or (isinstance(error, DoesNotFit) and not is_declared):
                raise LaunchRefused(str(error)) from None
            raise where.error(str(error)) from None


@contextlib.contextmanager
def noting_the_ending(trace: Trace) -> Iterator[None]:
    try:
        yield
    except Refused:
        trace.ending = Ending.DECLINES
    except NeedsRealRun:
        trace.ending = Ending.NEEDS_A_REAL_RUN
    except LaunchFailed as failure:
        if trace.ending is Ending.RETURNS:
            trace.ending = Ending.CRASHES if isinstance(failure, Crashed) else Ending.REJECTS


def call_python(launcher: Function, offered: Values) -> Any:
    try:
        return launcher.call(offered)
    except (Refused, NoVerdict):
        raise
    except (Exception, SystemExit) as error:
        raise LaunchRefused(f"the launcher {launcher} raised:\n{user_traceback(error)}") from error
