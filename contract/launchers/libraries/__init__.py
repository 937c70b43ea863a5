"""Launchers with `arrays:`. They get PyTorch, CuPy or NumPy arrays that lie in the checker's guarded buffers."""

from contract.launchers.libraries.calling import call_library, enqueue_library
from contract.launchers.libraries.loading import load_library

__all__ = ["call_library", "enqueue_library", "load_library"]
