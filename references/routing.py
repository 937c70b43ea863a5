"""Top-k routing: its tie rule, and logits that put the rule to the test."""

import numpy as np
from contract.references.arrays import Floats, Ids, Values

from contract import top_k


def largest(logits: Values, slots: int) -> Values:
    """Accepts any order, and any choice among ties."""
    return top_k(logits, slots)


def lower_id_wins_ties(logits: Floats, ids: Ids) -> None:
    """Ids are best first. Of equal logits the lower id wins, and NaN ranks below -Inf."""
    (rows, experts), slots = logits.shape, ids.shape[1]
    assert ((ids >= 0) & (ids < experts)).all(), f"an id is outside 0 to {experts - 1}"
    chosen = np.sort(ids, axis=1)
    assert (np.diff(chosen, axis=1) > 0).all(), "a token names one expert twice"

    wanted = np.argsort(-logits, axis=1, kind="stable")[:, :slots]  # NumPy sorts NaN last
    changed = np.flatnonzero((chosen != np.sort(wanted, axis=1)).any(axis=1))
    assert not changed.size, (
        f"{changed.size / rows:.1%} of tokens ({changed.size} of {rows}) changed expert; "
        f"token {changed[0]} got {ids[changed[0]].tolist()}, wanted {wanted[changed[0]].tolist()}"
    )
    reordered = np.flatnonzero((ids != wanted).any(axis=1))
    assert not reordered.size, f"{reordered.size} of {rows} tokens have the right experts in the wrong order"


def close_calls(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """fp32 logits in which each row is one of: ties, near-ties a few ulp apart, special values, or all NaN."""
    ties = rng.integers(-3, 4, shape).astype(np.float64)
    near_ties = ties * (1 + rng.integers(0, 4, shape) * 2.0**-22)
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 2.0**-149, -(2.0**-149)])
    special = specials[rng.integers(0, specials.size, shape)]
    kind = rng.integers(0, 8, (*shape[:-1], 1))
    return np.select([kind < 2, kind < 5, kind < 7], [ties, near_ties, special], np.nan)
