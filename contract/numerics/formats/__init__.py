"""Number formats: their layouts, their values, and tensors drawn in them."""

from .base import Encoded, Format, Part
from .borrowed import borrowed_format
from .checkpoints import FP8_BLOCK, MXFP4, NVFP4
from .draws import normal
from .ggml import GGUF_MXFP4, Q4_0, Q4_K, Q6_K, Q8_0, Q8_1
from .scalars import BF16, E4M3, E5M2, F16, F32, I8, I32, I64, U8

__all__ = ["FORMATS", "Encoded", "Format", "Part", "find_format", "normal"]

_SCALARS = (F32, F16, BF16, E4M3, E5M2, I8, U8, I32, I64)
_BLOCKS = (Q4_0, Q8_0, Q8_1, Q4_K, Q6_K, GGUF_MXFP4, MXFP4, FP8_BLOCK, NVFP4)
FORMATS: dict[str, Format] = {format.name: format for format in (*_SCALARS, *_BLOCKS)}

_ALIASES = {
    "f32": ("float32", "float", "fp32"),
    "f16": ("float16", "half", "fp16"),
    "bf16": ("bfloat16",),
    "e4m3": ("float8_e4m3fn", "float8_e4m3", "fp8_e4m3", "e4m3fn", "f8_e4m3"),
    "e5m2": ("float8_e5m2", "fp8_e5m2", "f8_e5m2"),
    "i8": ("int8", "s8"),
    "u8": ("uint8",),
    "i32": ("int32", "int", "s32"),
    "i64": ("int64", "long", "s64"),
}
_BY_NAME = FORMATS | {alias: FORMATS[name] for name, aliases in _ALIASES.items() for alias in aliases}


def find_format(name: str) -> Format | None:
    """The format with this name or usual alias, in any case. More GGUF types need the gguf package."""
    return _BY_NAME.get(name.lower()) or borrowed_format(name.lower())
