import numpy as np

from contract import routed_dot


def routed_matmul(x: np.ndarray, w: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return routed_dot(x, w, ids)
