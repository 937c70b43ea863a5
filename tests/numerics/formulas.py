"""One formula for each supported operation, over x [6, 64], y [6, 64] and w [3, 5, 64]."""

import numpy as np

from contract.numerics import erf, rounded, routed_dot, sigmoid

IDS = np.array([[0, 2], [2, -1], [2, 0], [-1, -1], [0, 2], [2, 0]])
COLUMNS = np.arange(6 * 4).reshape(6, 4) * 2


def assigned(x, y, w):
    out = np.zeros_like(x, shape=(6, 70))
    out[:, :64] = x
    out[1:3, 2:66] += y[:2]
    out[4][::2] = 1.5
    out[[0, 5], 1] = y[0, :2]
    out[out < -1] = 0
    out *= 3
    return out


def accumulated(x, y, w):
    total = np.zeros((5, 64))
    for expert, factor in zip(w, x[:3], strict=True):
        total += expert * factor
    return total


FORMULAS = {
    "arithmetic": lambda x, y, w: (x + y) * (x - 0.3) / (2 + abs(y)) - (-x) / 4 + (+y),
    "powers": lambda x, y, w: x**2 + x**3 + (abs(y) + 1) ** -1.5 + abs(y) ** 0.5 + x**0 + 1.5**x + (x * x + 1) ** 0.3,
    "exp": lambda x, y, w: np.exp(x) + np.exp2(y) + np.expm1(x) + np.logaddexp(x, y),
    "log": lambda x, y, w: np.log(abs(x) + 1) + np.log2(y * y + 1) + np.log1p(abs(y)) + np.log10(abs(x) + 2),
    "sigmoids": lambda x, y, w: np.tanh(x) + erf(y) + sigmoid(x),
    "roots": lambda x, y, w: np.sqrt(np.square(x) + 1) * np.reciprocal(abs(y) + 1),
    "waves": lambda x, y, w: np.sin(x) * np.cos(3 * y),
    "steps": lambda x, y, w: np.rint(x * 3) + np.floor(y) + np.ceil(x) + np.trunc(y) + np.sign(x) + np.round(y),
    "copysign": lambda x, y, w: np.copysign(x, y),
    "maxima": lambda x, y, w: np.maximum(x, y) + np.minimum(x, 0) + np.fmax(y, 0.5) + np.fmin(x, y),
    "clip": lambda x, y, w: np.clip(x, -1, 0.5) + y.clip(min=0) + np.clip(y, None, x),
    "masks": lambda x, y, w: np.where((x > 0) & ~(y >= x) | (x == y) ^ (y <= -1), x, 2 * y) + x * (y < 0) + (x != 0),
    "plain mask": lambda x, y, w: np.where(np.arange(64) < 9, x, 0.1),
    "any": lambda x, y, w: np.where((x > 2).any(-1) | np.all(y > -2, axis=1), 1.0, x[:, 0]),
    "classes": lambda x, y, w: np.where(np.isnan(x) | np.isinf(y), 1, np.isfinite(x) * np.nan_to_num(y, posinf=9)),
    "rounded": lambda x, y, w: rounded(x * y, "bf16") + rounded(x, "e4m3") + y.astype(np.float16) + rounded(x, "tf32"),
    "astype": lambda x, y, w: x.astype(np.float64) + (y > 0).astype(np.float64) + (x * 4).astype(np.int32),
    "sums": lambda x, y, w: x.sum(0) + np.sum(w, (0, 1)) + y.mean(-1, keepdims=True) + x.sum() + np.add.reduce(y),
    "moments": lambda x, y, w: x.var(-1) + np.std(y, 1, ddof=1) + np.linalg.norm(x, axis=-1),
    "extremes": lambda x, y, w: x.max(-1) + np.min(y[:, :37], 1) + w.max() + np.fmax.reduce(x, axis=1),
    "cumsum": lambda x, y, w: x.cumsum(-1) + np.cumsum(y, 0),
    "sort": lambda x, y, w: np.sort(x * y)[:, ::-1] + np.sort(x, 0),
    "matmul": lambda x, y, w: x @ w[0].T + (x @ w.mT)[1] + (w @ y[0])[2] + x[0] @ y[1],
    "batched": lambda x, y, w: (w * 0.3) @ np.swapaxes(w + 1, 1, 2),
    "plain operand": lambda x, y, w: np.ones((2, 6)) @ x @ np.eye(64, 3),
    "dot": lambda x, y, w: np.dot(x, w.transpose(0, 2, 1)) + np.tensordot(x, w, (1, 2)) + np.inner(y, w),
    "outer": lambda x, y, w: np.outer(x[0, :6], y[1]) + np.vecdot(x, y)[:, None],
    "einsum": lambda x, y, w: np.einsum("rk,enk,rk->ner", x, w, y) + np.einsum("...k,rk", w, x).transpose(1, 0, 2),
    "einsum sums": lambda x, y, w: np.einsum("rk->k", x) + np.einsum("rk,sk->k", x, y) + np.einsum("rk,rk", x, y[:1]),
    "gathered experts": lambda x, y, w: np.einsum("rk,rsnk->rsn", x, w[IDS]),
    "routed": lambda x, y, w: routed_dot(x, w, IDS) + routed_dot(np.stack([x, y], 1), w[:, ::-1], IDS),
    "routed rounded": lambda x, y, w: routed_dot(x * y, rounded(w * 0.3, "bf16")[:, 1:], IDS[:, 0]),
    "indexing": lambda x, y, w: x[..., None, 3:9:2] + y[[1, 0, 1], 2:5] + w[1, -1, 7] + x[np.arange(6) < 3, :3],
    "take": lambda x, y, w: np.take_along_axis(x, COLUMNS, 1) + np.take(y, [5, 1, 1, 0], axis=-1) + w.take([3]),
    "reshapes": lambda x, y, w: np.moveaxis(x.reshape(2, 3, -1), 0, 1).ravel() + np.expand_dims(y, 0).T.flatten(),
    "squeeze": lambda x, y, w: np.broadcast_to(x[:1, None].squeeze(), (2, 64)) + np.reshape(y.copy(), (3, 2, 64))[0],
    "repeats": lambda x, y, w: np.repeat(x[:, :8], 8, -1) + np.tile(y[:3], (2, 1)) + np.roll(np.flip(x, 1), 3, 0),
    "joins": lambda x, y, w: np.concatenate([*np.split(x * y, 2, -1)[::-1], np.ones((6, 1))], axis=1),
    "pads": lambda x, y, w: np.pad(x * y, ((1, 0), (2, 2)), constant_values=2) + np.pad(y, ((0, 1), (2, 2)), "edge"),
    "triangles": lambda x, y, w: np.tril(x, 2) + np.triu(y) + np.diagonal(x)[:, None] + np.ones_like(x),
    "windows": lambda x, y, w: np.lib.stride_tricks.sliding_window_view(x, 4, axis=0) @ y[0, :4],
    "assignment": assigned,
    "accumulation": accumulated,
}

# Over x [9, 128], w [40, 8, 128] and ids [9, 3]: none needs all of w at once.
LARGE = {
    "halves": lambda x, w, ids: routed_dot(x, w[:, :4], ids) * routed_dot(x, w[:, 1::2], ids),
    "split": lambda x, w, ids: routed_dot(x, np.split(w, 2, 1)[1], ids),
    "reshaped": lambda x, w, ids: routed_dot(x, w.reshape(40, 2, 4, 128)[:, 1], ids),
    "rounded": lambda x, w, ids: routed_dot(x, rounded(w * x[0], "bf16"), ids),
    "swapped": lambda x, w, ids: routed_dot(x[:, :8], w.swapaxes(1, 2), ids),
    "fields": lambda x, w, ids: routed_dot(x, w.q * np.repeat(w.scales[..., :1], 128, -1), ids),
    "shard": lambda x, w, ids: routed_dot(x, w[10:], ids % 30),
    "one expert": lambda x, w, ids: x @ w[-1].T,
    "gathered": lambda x, w, ids: np.einsum("rk,rsnk->rsn", x[:2], w[ids[:2]]),
    "every expert": lambda x, w, ids: x @ w.mT,
}
