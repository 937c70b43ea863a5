"""Launchers with `arrays:`. They get PyTorch, CuPy or NumPy arrays that lie in the checker's guarded buffers."""

import importlib
import re
import traceback
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from contract.backends.device import Buffer, Device
from contract.backends.failures import CannotRun, LaunchRefused
from contract.backends.launches import buffer_name, call_launcher, without_rows
from contract.errors import NoVerdict
from contract.spec.functions import Function
from contract.spec.model import Kernel
from contract.spec.tensors import Tensor

_TYPE_NAMES = {
    "f32": "float32", "f16": "float16", "bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2",
    "i8": "int8", "u8": "uint8", "i32": "int32", "i64": "int64",
}  # fmt: skip
_WANTS_A_GPU = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|'CPU' backend|must be a CUDA tensor")


def load_library(kernel: Kernel, device: Device) -> Any:
    """Imports the library and the launchers, which is too slow to be timed as part of a launch."""
    assert kernel.arrays is not None
    if kernel.arrays == "cupy" and not device.is_gpu:
        raise CannotRun("`arrays: cupy` needs the cuda backend")
    try:
        library = importlib.import_module(kernel.arrays)
    except ImportError as error:
        raise kernel.where.error(f"`arrays: {kernel.arrays}` needs that package: {error}") from None
    if kernel.arrays == "torch" and device.is_gpu and not library.cuda.is_available():
        raise kernel.where.error("this PyTorch cannot use the GPU; install a CUDA build, or pass --backend cpu")
    try:
        for launcher in (kernel.setup, kernel.launch):
            if isinstance(launcher, Function):
                launcher.load()
    except NoVerdict as error:
        if not device.is_gpu and getattr(error.__cause__, "name", None) in ("triton", "cupy"):
            raise CannotRun(f"the launcher needs a GPU: {error.__cause__}") from None
        raise
    return library


def call_library(
    kernel: Kernel, library: Any, device: Device, values: Mapping[str, Any], buffers: Mapping[str, Buffer]
) -> None:
    arrays = {name: _array_of(tensor, values, buffers, library) for name, tensor in kernel.tensors.items()}
    offered = {**values, **arrays}
    assert isinstance(kernel.launch, Function)
    try:
        if isinstance(kernel.setup, Function):
            call_launcher(kernel.setup, without_rows(kernel, offered))
        returned = call_launcher(kernel.launch, offered)
    except LaunchRefused as refusal:
        device.synchronize()
        error = refusal.__cause__
        if "OutOfMemory" in type(error).__name__:
            raise MemoryError(str(error).partition("\n")[0]) from None
        if not device.is_gpu and error and _wants_a_gpu(error):
            raise CannotRun(f"the launcher needs a GPU: {type(error).__name__}: {error}") from None
        raise
    device.synchronize()
    if returned is not None:
        _store(kernel.launch, returned, {name: arrays[name] for name in kernel.outputs}, library)
        device.synchronize()


def _wants_a_gpu(error: BaseException) -> bool:
    in_triton = any("/triton/" in frame.filename for frame in traceback.extract_tb(error.__traceback__))
    return in_triton or bool(_WANTS_A_GPU.search(str(error)))


def _array_of(tensor: Tensor, values: Mapping[str, Any], buffers: Mapping[str, Buffer], library: Any) -> Any:
    parts = {}
    for name, part in tensor.format.layout(tensor.shape(values)).items():
        type_name = _TYPE_NAMES.get(tensor.type) or ("float32" if part.dtype.itemsize == 4 else "uint8")
        parts[name] = _typed(buffers[buffer_name(tensor.name, name)].data, type_name, part.shape, library)
    return parts[""] if "" in parts else SimpleNamespace(shape=tensor.shape(values), **parts)


def _typed(data: Any, type_name: str, shape: tuple[int, ...], library: Any) -> Any:
    if library.__name__ == "torch":
        dtype, place = getattr(library, type_name), "cpu" if isinstance(data, np.ndarray) else "cuda"
        if not data.size:
            return library.empty(shape, dtype=dtype, device=place)
        return library.from_dlpack(data).view(dtype).view(shape)
    if library.__name__ == "cupy" and type_name.startswith("float8"):
        type_name = "uint8"
    dtype = np.dtype(getattr(ml_dtypes, type_name, type_name))
    return data.view(dtype).reshape(shape) if data.size else library.empty(shape, dtype)


def _store(launcher: Function, returned: Any, outputs: dict[str, Any], library: Any) -> None:
    if isinstance(returned, Mapping):
        returned = [returned.get(name) for name in outputs]
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(outputs):
        raise launcher.where.error(
            f"{launcher} returns {len(results)} values, and the outputs are {', '.join(outputs)}"
        )
    for (name, output), result in zip(outputs.items(), results, strict=True):
        if result is output:
            continue
        got = (getattr(result, "dtype", type(result).__name__), tuple(getattr(result, "shape", ())))
        wanted = (getattr(output, "dtype", "several buffers, which the launcher must fill"), tuple(output.shape))
        if str(got) != str(wanted):
            raise launcher.where.error(
                f"{launcher} returns `{name}` as {got[0]} {got[1]}, and the contract declares {wanted[0]} {wanted[1]}"
            )
        output[...] = result.detach() if library.__name__ == "torch" else result
