"""Compiling kernels and launching them, on a GPU or on the PTX emulator."""
