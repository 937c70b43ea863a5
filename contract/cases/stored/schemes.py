"""How checkpoints spread a quantized weight over several tensors, and what they call each."""

from typing import NamedTuple

import numpy as np

from contract.cases.stored.entries import Entries, Entry, Unusable
from contract.numerics import FORMATS
from contract.numerics.arrays import Shape, dtype_named


class Weight(NamedTuple):
    shape: Shape
    parts: dict[str, np.ndarray]
    """As the format lays them out."""


class Scheme(NamedTuple):
    type: str
    codes: str
    """The end of the name of the tensor that holds the codes; likewise `scales` and `tensor_scale`."""
    scales: str
    tensor_scale: str | None = None
    divides: bool = False
    """Whether the stored tensor scale is the reciprocal."""

    def names(self, name: str) -> list[str]:
        """From the name of the codes, or of their layer, with or without `.weight`."""
        dotted = f".{name}"
        stem = dotted.removesuffix(self.codes if dotted.endswith(self.codes) else ".weight")
        return [(stem + end)[1:] for end in (self.codes, self.scales, self.tensor_scale) if end]


SCHEMES = (
    Scheme("nvfp4", ".weight", ".weight_scale", ".weight_scale_2"),  # ModelOpt
    Scheme("nvfp4", ".weight_packed", ".weight_scale", ".weight_global_scale", divides=True),  # compressed-tensors
    Scheme("mxfp4", "_blocks", "_scales"),  # gpt-oss in transformers
    Scheme("mxfp4", ".blocks", ".scales"),  # gpt-oss as OpenAI names it
    Scheme("mxfp4", ".weight_packed", ".weight_scale"),  # compressed-tensors
    Scheme("fp8_block", ".weight", ".weight_scale_inv"),  # DeepSeek, Qwen: it multiplies, despite its name
    Scheme("fp8_block", ".weight", ".weight_scale"),  # compressed-tensors
)
_FLOATS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "e8m0": "float8_e8m0fnu"}
_CODE_TYPES = {"nvfp4": ["u8"], "mxfp4": ["u8"], "fp8_block": ["e4m3"]}
_SCALE_TYPES = {"nvfp4": ["e4m3"], "mxfp4": ["u8", "e8m0"], "fp8_block": list(_FLOATS)}


def schemes_in(entries: Entries, name: str) -> list[Scheme]:
    """Those for which the file has every tensor, with codes and scales of the right types."""
    complete = [scheme for scheme in SCHEMES if all(each in entries for each in scheme.names(name))]
    return [scheme for scheme in complete if not wrong_type(scheme, entries, name)]


def wrong_type(scheme: Scheme, entries: Entries, name: str) -> str | None:
    allowed = (_CODE_TYPES[scheme.type], _SCALE_TYPES[scheme.type], ["f32"])
    for each, types in zip(scheme.names(name), allowed, strict=False):
        if each in entries and entries[each].type not in types:
            return f"'{each}' is {entries[each].type}, and {scheme.type} needs {' or '.join(types)} there"
    return None


def assemble(scheme: Scheme, entries: Entries, name: str) -> Weight:
    codes_name, scales_name, *rest = scheme.names(name)
    codes, scales, format = entries[codes_name].bits, entries[scales_name], FORMATS[scheme.type]
    if scheme.codes.endswith("blocks") and codes.ndim > 1:
        codes = codes.reshape(*codes.shape[:-2], codes.shape[-2] * codes.shape[-1])
    codes = np.atleast_1d(codes)
    shape = (*codes.shape[:-1], codes.shape[-1] * (1 if scheme.type == "fp8_block" else 2))
    try:
        layout = format.layout(shape)
    except ValueError as error:
        raise Unusable(f"'{codes_name}' does not fit: {error}") from None
    if scales.shape != layout["scales"].shape:
        is_coarse = scheme.type == "fp8_block" and scales.shape[-1:] in ((), (1,))
        raise Unusable(
            f"'{scales_name}' has the shape {list(scales.shape)}, and {scheme.type}{list(shape)} needs "
            f"{list(layout['scales'].shape)}"
            + "; for a scale a row or a tensor, declare the e4m3 codes and the scale as two inputs"
            * is_coarse
        )
    parts = {"codes": codes, "scales": _as_f32(scales).view(np.uint32) if scheme.type == "fp8_block" else scales.bits}
    for each in rest:
        parts["tensor_scale"] = _tensor_scale(each, entries[each], layout["tensor_scale"].shape, scheme.divides)
    return Weight(shape, parts)


def _as_f32(entry: Entry) -> np.ndarray:
    """Exact for every type of scale."""
    return entry.bits.view(dtype_named(_FLOATS[entry.type])).astype(np.float32, copy=False)


def _tensor_scale(name: str, entry: Entry, shape: Shape, divides: bool) -> np.ndarray:
    scale = _as_f32(entry).ravel()
    if scale.size not in (1, np.prod(shape)):
        raise Unusable(f"'{name}' has {scale.size} values, and nvfp4 takes one for each matrix")
    with np.errstate(all="ignore"):
        return np.resize(1 / scale if divides else scale, shape).view(np.uint32)
