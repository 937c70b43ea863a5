"""Number formats, and the interval arithmetic that derives a reference's tolerance."""

from .formats import FORMATS, Encoded, Format, Part, find_format, normal

__all__ = ["FORMATS", "Encoded", "Format", "Part", "find_format", "normal"]
