import numpy as np


def linear(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return x @ w.T
