import numpy as np
from factors import weighted

from contract import erf, rounded, routed_dot, sigmoid, top_k


def scale(x, w, bias, gain, use_bias):
    y = weighted(x, w) * gain
    return y + bias if use_bias else y


def keeps_zeros(x, w, y, use_bias):
    assert use_bias or not y[(x == 0) & np.isfinite(w)].any()


def routed(x, w, ids):
    return routed_dot(x, w, ids)


def shard(x, w, ids, first, experts):
    return routed_dot(x, w, np.where((ids >= first) & (ids < first + experts), ids - first, -1))


def negate(x):
    return -x


def doubled(x, x_before):
    with np.errstate(over="ignore"):
        return np.array_equal(x, (2 * x_before).astype(np.float32), equal_nan=True)


def functions(x, slots):
    return erf(x), sigmoid(x), rounded(x, "bf16"), top_k(x, slots, ordered=True)


def ramp(rng, shape, n):
    return rng.integers(0, 4, shape) + np.arange(n)


def joined(**given):
    return np.concatenate([value for value in given.values() if getattr(value, "ndim", 0)], -1)


def from_fields(q4_0, q8_0, q8_1, q4_k, q6_k, gguf_mxfp4, mxfp4, nvfp4, fp8_block):
    def each(field, count):
        return np.repeat(field, count, -1)

    return (
        each(q4_0.d, 32) * (q4_0.q - 8),
        each(q8_0.d, 32) * q8_0.q,
        each(q8_1.d, 32) * q8_1.q,
        each(q4_k.d, 256) * each(q4_k.sc, 32) * q4_k.q - each(q4_k.dmin, 256) * each(q4_k.m, 32),
        each(q6_k.d, 256) * each(q6_k.sc, 16) * (q6_k.q - 32),
        each(gguf_mxfp4.d, 32) * gguf_mxfp4.q,
        each(mxfp4.scales, 32) * mxfp4.q,
        each(nvfp4.scales, 16) * nvfp4.q * nvfp4.tensor_scale,
        each(fp8_block.scales, 128) * fp8_block.q,
        q8_1.s,
    )
