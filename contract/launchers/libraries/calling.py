"""One call of a launcher with `arrays:`."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from contract.devices.device import Buffer, Conditions
from contract.devices.failures import LaunchRefused
from contract.errors import Refused
from contract.launchers.launches import buffer_name, call_launcher, without_rows
from contract.launchers.libraries.arrays import Library
from contract.launchers.libraries.loading import require_gpu_is_not_the_cause
from contract.launchers.libraries.results import WrongResult, store_results
from contract.spec.functions import Function
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor

LARGE_CALL_BYTES = 1 << 30

_DTYPES = {
    "f32": "float32", "f16": "float16", "bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2",
    "i8": "int8", "i32": "int32", "i64": "int64",
    "fp8_block.codes": "float8_e4m3fn", "fp8_block.scales": "float32",
    "nvfp4.scales": "float8_e4m3fn", "nvfp4.tensor_scale": "float32",
}  # fmt: skip
"""As a checkpoint loads them. Every other buffer is uint8."""


def call_library(
    kernel: Kernel, library: Library, values: Mapping[str, Any], buffers: Mapping[str, Buffer], conditions: Conditions
) -> None:
    if sum(buffer.data.size for buffer in buffers.values()) > LARGE_CALL_BYTES:
        library.device.release()  # the library cannot allocate from the checker's pool
    failure: Exception | None = None
    try:
        _call(kernel, library, values, buffers, conditions)
    except (LaunchRefused, Refused, MemoryError) as error:
        # A new exception, because this one's frames hold the launcher's tensors.
        failure = _explained(error, library)
    library.device.synchronize()  # first, since a library reports a crash as an ordinary exception
    library.release()
    if failure:
        raise failure


def enqueue_library(
    kernel: Kernel, library: Library, values: Mapping[str, Any], buffers: Mapping[str, Buffer], *, with_setup: bool
) -> None:
    """A call on the current stream, with no waiting and no poison, for a kernel that `call_library` has run."""
    assert isinstance(kernel.launch, Function)
    arrays = {name: array_of(tensor, values, buffers, library) for name, tensor in kernel.tensors.items()}
    if with_setup and isinstance(kernel.setup, Function):
        call_launcher(kernel.setup, without_rows(kernel, {**values, **arrays}))
    if (returned := call_launcher(kernel.launch, {**values, **arrays})) is not None:
        store_results(library, returned, {name: arrays[name] for name in kernel.outputs})


def _call(
    kernel: Kernel, library: Library, values: Mapping[str, Any], buffers: Mapping[str, Buffer], conditions: Conditions
) -> None:
    assert isinstance(kernel.launch, Function)
    arrays = {name: array_of(tensor, values, buffers, library) for name, tensor in kernel.tensors.items()}
    offered = {**values, **arrays}
    with library.poisoned(conditions.fill):
        if isinstance(kernel.setup, Function):
            call_launcher(kernel.setup, without_rows(kernel, offered))
        library.device.disturb(conditions)
        returned = call_launcher(kernel.launch, offered)
    library.device.synchronize()
    try:
        if returned is not None:
            store_results(library, returned, {name: arrays[name] for name in kernel.outputs})
    except WrongResult as error:
        message = f"the launcher {kernel.launch} returns {error}"
        # Wrong at the first shape, it is a slip in the contract. Wrong only elsewhere, it is the kernel's fault.
        if not kernel.is_control and {**kernel.shapes[0], **kernel.defaults}.items() <= values.items():
            raise kernel.launch.where.error(message) from None
        raise LaunchRefused(message) from None


def _explained(error: Exception, library: Library) -> Exception:
    if not isinstance(error, LaunchRefused):
        return Refused(str(error)) if isinstance(error, Refused) else MemoryError()
    cause = error.__cause__
    if isinstance(cause, MemoryError) or "OutOfMemory" in type(cause).__name__:
        return MemoryError()
    require_gpu_is_not_the_cause(cause, library.device)
    return LaunchRefused(str(error))


def array_of(tensor: Tensor, values: Mapping[str, Any], buffers: Mapping[str, Buffer], library: Library) -> Any:
    shape, parts = tensor.shape(values), {}
    for name, part in tensor.format.layout(shape).items():
        dtype = _DTYPES.get(buffer_name(tensor.type, name), "uint8")
        parts[name] = library.array(buffers[buffer_name(tensor.name, name)].data, dtype, part.shape)
    return parts[""] if "" in parts else SimpleNamespace(shape=shape, **parts)
