import numpy as np

from contract import attention


def causal(q: np.ndarray, k: np.ndarray, v: np.ndarray, queries: int, context: int, d: int, weights: str) -> np.ndarray:
    visible = np.arange(context) <= np.arange(context - queries, context)[:, None]
    return attention(q, k, v, scale=d**-0.5, mask=visible, weights=weights, leaks_nan=True)
