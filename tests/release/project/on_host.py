"""NumPy launchers. They decode the bytes without Kernelgate, so a changed layout fails."""

import math

import ml_dtypes
import numpy as np

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def nibbles(codes):
    return E2M1[np.stack([codes & 15, codes >> 4], -1)].reshape(len(codes), -1)


def spread(scales, count):
    return np.repeat(scales.astype(np.float64), count, -1)


def from_gguf(name, blocks):
    import gguf

    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.removeprefix("gguf_").upper()])


def plain(y, **given):
    arrays = [value for value in given.values() if isinstance(value, np.ndarray)]
    y[...] = np.concatenate([array.astype(np.float64) for array in arrays], -1)


def borrowed(y, **given):
    y[...] = np.concatenate([from_gguf(name, v) for name, v in given.items() if isinstance(v, np.ndarray)], -1)


def stored(npy, tensor, stacked, blocks, y):
    plain(y, npy=npy, tensor=tensor, stacked=stacked, blocks=from_gguf("q8_0", blocks))


def blocks(q4_0, q8_0, q8_1, q4_k, q6_k, gguf_mxfp4, mxfp4, nvfp4, fp8_block):
    split = q8_1.reshape(-1, 36)
    d, s = split[:, :4].copy().view(np.float16).T
    decoded = (
        from_gguf("q4_0", q4_0),
        from_gguf("q8_0", q8_0),
        spread(d[None], 32) * split[:, 4:].view(np.int8).reshape(1, -1),
        from_gguf("q4_k", q4_k),
        from_gguf("q6_k", q6_k),
        from_gguf("mxfp4", gguf_mxfp4),
        spread(np.ldexp(1.0, mxfp4.scales.astype(int) - 127), 32) * nibbles(mxfp4.codes),
        spread(nvfp4.scales, 16) * nibbles(nvfp4.codes) * nvfp4.tensor_scale,
        spread(fp8_block.scales, 128) * fp8_block.codes.astype(np.float64),
        s[None],
    )
    return tuple(values.astype(np.float32) for values in decoded)


def functions(x, slots):
    wide = x.astype(np.float64)
    return {
        "a": np.vectorize(math.erf)(wide).astype(np.float16),
        "b": (1 / (1 + np.exp(-wide))).astype(np.float16),
        "c": x.astype(ml_dtypes.bfloat16).astype(np.float32),
        "ids": np.argsort(-x, kind="stable")[:, :slots].astype(np.int32),
    }


def negate(x):
    return -x


def copy(x):
    return x.copy()


def best_first(logits, slots):
    return np.argsort(-logits, kind="stable")[:, :slots].astype(np.int32)


def worst_first(logits, slots):
    return best_first(-logits, slots)
