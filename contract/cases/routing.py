"""Which experts each row names."""

import numpy as np


def draw_routing(
    rng: np.random.Generator, rows: int, slots: int, experts: int, pattern: str, chosen: int
) -> np.ndarray:
    """The ids of a row are distinct.

    even: every expert gets rows, as far as the rows reach, the last and the first before any other.
    skewed: a few experts get most rows, and a quarter get none.
    same: every row names the same experts.
    shared: every row names `chosen`, in its last slot.
    often: every other row names `chosen`, in any slot.
    """
    if not rows or not slots:
        return np.zeros((rows, slots), np.int64)
    order = _shuffled(rng, experts)
    if pattern == "skewed":
        live = max(slots, experts - max(1, experts // 4))
        uniform = rng.random(rows)
        positions = _walks(rng, (uniform * uniform * uniform * live).astype(np.int64), slots, live, longest_stride=2)
    elif pattern == "same":
        positions = np.broadcast_to(np.arange(slots), (rows, slots))
    else:
        order = np.concatenate([np.unique([0, experts - 1])[::-1], order[(order > 0) & (order < experts - 1)]])
        positions = _walks(rng, rng.integers(0, experts, rows), slots, experts, longest_stride=experts)
        covering = min(rows, -(-experts // slots))
        positions[:covering] = np.arange(covering * slots).reshape(covering, slots) % experts
        positions = positions[_shuffled(rng, rows)]
    ids = np.take_along_axis(order[positions], rng.random((rows, slots)).argsort(axis=1, kind="stable"), axis=1)
    if pattern == "shared":
        _place(ids, chosen, np.full(rows, slots - 1))
    elif pattern == "often":
        _place(ids[::2], chosen, rng.integers(0, slots, len(ids[::2])))
    return ids


def with_oddities(
    rng: np.random.Generator, ids: np.ndarray, pattern: str, first: int, experts: int, total: int
) -> np.ndarray:
    """The routings that a contract opts in to. `ids` count from `first`, among `total` experts.

    duplicate: a row names an expert more than once, and the first row names only one.
    unrouted: some ids are -1, and all of the first row's.
    foreign: some ids, and all of the first row's, belong to other shards, those next to this one above all.
    """
    is_odd = rng.random(ids.shape) < 0.4
    is_odd[:1] = True
    if pattern == "duplicate":
        return np.where(is_odd, ids[:, :1], ids)
    if pattern == "unrouted":
        return np.where(is_odd, -1, ids)
    others = np.concatenate([np.arange(first), np.arange(first + experts, total)])
    if pattern != "foreign" or not len(others):
        return ids
    nearest = others[np.abs(2 * others - (2 * first + experts - 1)).argsort(kind="stable")]
    starts = rng.integers(0, len(others), (len(ids), 1)) * (np.arange(len(ids))[:, None] % 2)
    slots = np.arange(ids.shape[1])
    return np.where(is_odd & (slots < len(others)), nearest[(starts + slots) % len(others)], ids)


def _shuffled(rng: np.random.Generator, count: int) -> np.ndarray:
    keys = rng.random(count)
    order = keys.argsort()  # many times as fast as a stable sort, and the same unless two keys are equal
    return order if np.diff(keys[order]).all() else keys.argsort(kind="stable")


def _walks(rng: np.random.Generator, starts: np.ndarray, slots: int, count: int, longest_stride: int) -> np.ndarray:
    """From each start, `slots` positions round a circle of `count`, with strides too short to come back."""
    strides = rng.integers(1, max(1, min(longest_stride, count // slots)) + 1, (len(starts), slots))
    return (starts[:, None] + strides.cumsum(axis=1) - strides[:, :1]) % count


def _place(ids: np.ndarray, expert: int, slot_of_row: np.ndarray) -> None:
    rows = np.arange(len(ids))
    ids[...] = np.where(ids == expert, ids[rows, slot_of_row][:, None], ids)
    ids[rows, slot_of_row] = expert
