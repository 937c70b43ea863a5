"""The kernel's formula in plain NumPy. Kernelgate derives the tolerance from it."""

import numpy as np


def rmsnorm(x: np.ndarray, w: np.ndarray, eps: float) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w
