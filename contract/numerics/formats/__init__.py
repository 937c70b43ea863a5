"""Number formats: their layouts, their values, and tensors drawn in them. A new one is listed in FORMATS."""

from . import fp8_block, gguf, mxfp4, nvfp4
from .base import Encoded, Format, Part, normal
from .gguf_package import gguf_package_format
from .scalars import BF16, E4M3, E5M2, F16, F32, I8, I32, I64, U8

__all__ = ["FORMATS", "Encoded", "Format", "Part", "find_format", "normal"]

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        *(F32, F16, BF16, E4M3, E5M2, I8, U8, I32, I64),
        *(gguf.Q4_0, gguf.Q8_0, gguf.Q8_1, gguf.Q4_K, gguf.Q6_K, gguf.GGUF_MXFP4),
        mxfp4.MXFP4,
        fp8_block.FP8_BLOCK,
        nvfp4.NVFP4,
    )
}


def find_format(name: str) -> Format | None:
    """The format with this name or usual alias, in any case. More GGUF types need the gguf package."""
    name = name.lower()
    found = (format for format in FORMATS.values() if name == format.name or name in format.aliases)
    return next(found, None) or gguf_package_format(name)
