"""Launchers with `arrays:`. They get PyTorch, CuPy or NumPy arrays that lie in the checker's guarded buffers."""
