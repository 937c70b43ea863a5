import pickle

import gguf
import ml_dtypes
import numpy as np
import pytest

from contract.numerics import FORMATS, Encoded, find_format, normal

FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f32": np.float32,
}
BLOCKS = [name for name, format in FORMATS.items() if format.is_block]
REALS = [*FLOATS, *BLOCKS]
SHAPE = (3, 6, 512)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:gguf", "ignore:invalid value encountered in cast")


def rng(seed=0):
    return np.random.default_rng(seed)


def rms(values):
    return np.sqrt((values**2).mean())


def every_code(name):
    dtype = FORMATS[name].layout((1,))[""].dtype
    return (
        rng().integers(0, 2**32, 200_000).astype(dtype)
        if name == "f32"
        else np.arange(256**dtype.itemsize, dtype=dtype)
    )


def random_bytes(name, shape):
    format, draw = find_format(name), rng()
    parts = {
        part: np.frombuffer(draw.bytes(np.prod(spec.shape) * spec.dtype.itemsize), spec.dtype).reshape(spec.shape)
        for part, spec in format.layout(shape).items()
    }
    return Encoded(format, shape, parts)


def widened(bits, dtype):
    return bits.view(dtype).astype(np.float64)


def fp4_values(codes):
    nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)
    return widened(nibbles, ml_dtypes.float4_e2m1fn)


@pytest.mark.parametrize("name", FLOATS)
def test_every_code_decodes_as_ml_dtypes_and_encodes_back(name):
    bits = every_code(name)
    values = Encoded(FORMATS[name], bits.shape, {"": bits}).decode()
    np.testing.assert_array_equal(values, widened(bits, FLOATS[name]))
    numbers = ~np.isnan(values)
    np.testing.assert_array_equal(FORMATS[name].encode(values).parts[""][numbers], bits[numbers])
    assert FORMATS[name].largest == float(ml_dtypes.finfo(FLOATS[name]).max)
    assert FORMATS[name].smallest == float(ml_dtypes.finfo(FLOATS[name]).smallest_subnormal)


@pytest.mark.parametrize("name", FLOATS)
def test_midpoints_round_once_to_even(name):
    bits = every_code(name)
    below, above = widened(bits, FLOATS[name]), widened(bits + 1, FLOATS[name])
    keep = np.isfinite(below) & np.isfinite(above)
    bits, middle = bits[keep], (below[keep] + above[keep]) / 2
    for factor, wanted in ((1 - 2**-50, bits), (1, bits + (bits & 1)), (1 + 2**-50, bits + 1)):
        np.testing.assert_array_equal(FORMATS[name].encode(middle * factor).parts[""], wanted)


@pytest.mark.parametrize("name", FLOATS)
def test_encoding_saturates_and_keeps_specials(name):
    format = FORMATS[name]
    infinity = np.nan if name == "e4m3" else np.inf
    got = format.encode(np.array([1e300, -1e300, np.inf, -np.inf, np.nan])).decode()
    np.testing.assert_array_equal(got, [format.largest, -format.largest, infinity, -infinity, np.nan])


@pytest.mark.parametrize("name", ["i8", "u8", "i32", "i64"])
def test_integers_round_and_saturate(name):
    format = FORMATS[name]
    ends = np.array([format.least, format.largest])
    assert format.encode(ends).decode().tolist() == ends.tolist()
    assert format.encode(np.array([2.5, 3.5, -1e30])).decode().tolist() == [2, 4, format.least]


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "q4_k", "q6_k", "gguf_mxfp4"])
def test_random_blocks_decode_as_gguf(name):
    encoded = random_bytes(name, (1024, 1024))
    kind = gguf.GGMLQuantizationType[name.removeprefix("gguf_").upper()]
    with np.errstate(over="ignore"):
        ours = encoded.decode().astype(np.float32)
    np.testing.assert_array_equal(ours, gguf.quants.dequantize(encoded.parts[""], kind))


def test_q8_1_is_q8_0_with_a_sum():
    encoded = FORMATS["q8_1"].random(rng(), SHAPE, 1.0)
    blocks = encoded.parts[""].reshape(-1, 36)
    values = gguf.quants.dequantize(np.delete(blocks, [2, 3], 1).copy(), gguf.GGMLQuantizationType.Q8_0).astype(
        np.float64
    )
    np.testing.assert_array_equal(encoded.decode().reshape(-1, 32), values)
    np.testing.assert_array_equal(blocks[:, 2:4].copy().view(np.float16)[:, 0], values.sum(-1).astype(np.float16))


def test_checkpoint_formats_decode_as_ml_dtypes():
    mx, nv = random_bytes("mxfp4", (2, 512, 512)), random_bytes("nvfp4", (2, 512, 512))
    scales = np.repeat(widened(mx.parts["scales"], ml_dtypes.float8_e8m0fnu), 32, -1)
    np.testing.assert_array_equal(mx.decode(), fp4_values(mx.parts["codes"]) * scales)
    scales = np.repeat(widened(nv.parts["scales"], ml_dtypes.float8_e4m3fn), 16, -1)
    tensor_scale = widened(nv.parts["tensor_scale"], np.float32)[:, None, None]
    np.testing.assert_array_equal(nv.decode(), fp4_values(nv.parts["codes"]) * scales * tensor_scale)
    fp8 = random_bytes("fp8_block", (2, 130, 300))
    scales = np.kron(widened(fp8.parts["scales"], np.float32), np.ones((128, 128)))[:, :130, :300]
    np.testing.assert_array_equal(fp8.decode(), widened(fp8.parts["codes"], ml_dtypes.float8_e4m3fn) * scales)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [SHAPE, (5, 256), (0, 256), (2, 0, 256)])
def test_every_generator_follows_the_layout(name, shape):
    format = FORMATS[name]
    made = [format.encode(normal(rng(), shape)), format.random(rng(), shape, 1), format.exact(rng(), shape, 64, 1)]
    for encoded in made + ([format.sweep(rng(), shape, 3)[0]] if format.is_block else []):
        layout = {part: (spec.shape, spec.dtype) for part, spec in format.layout(shape).items()}
        assert {part: (bits.shape, bits.dtype) for part, bits in encoded.parts.items()} == layout
        assert encoded.decode().shape == shape


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_encode_closely_and_keep_zeros_and_specials(name):
    format = FORMATS[name]
    values = normal(rng(), SHAPE) * (rng(1).random(SHAPE) < 0.5)
    values[1, 2] = 0
    decoded = format.encode(values).decode()
    assert rms(decoded - values) < 0.15 * rms(values)
    assert not decoded[values == 0].any()
    for scale in (format.smallest, format.largest, 1e300):
        decoded = format.encode(values * scale).decode()
        assert np.isfinite(decoded).all() and not decoded[values == 0].any()
    values[0, 0, 5], values[2, 1, 300] = np.nan, -np.inf
    finite = abs(format.encode(values).decode()) <= np.finfo(np.float32).max
    assert not finite[0, 0, 5] and not finite[2, 1, 300] and finite[1].all() and finite[0, 1:].all()


@pytest.mark.parametrize("name", REALS)
@pytest.mark.parametrize("wanted", [0.02, 1.0, 3.0])
def test_random_values_have_the_rms_asked_for(name, wanted):
    values = FORMATS[name].random(rng(), (8, 6, 512), wanted).decode()
    assert 0.6 < rms(values) / wanted < 1.6
    assert abs(values.mean()) < 0.1 * wanted


@pytest.mark.parametrize("name", REALS)
@pytest.mark.parametrize("levels", [1, 7, 34, 255])
def test_exact_values_are_few_quanta(name, levels):
    encoded = FORMATS[name].exact(rng(), (8, 6, 512), levels, 0.25)
    values = encoded.decode()
    quanta = values / encoded.quantum
    assert np.frexp(encoded.quantum)[0] == 0.5
    assert (quanta == np.rint(quanta)).all() and abs(quanta).max() <= levels
    assert 0.5 < rms(values) / 0.25 < 2 and abs(values.mean()) < 0.03


@pytest.mark.parametrize("name", BLOCKS)
def test_sweep_walks_every_scale_code(name):
    format = FORMATS[name]
    shape = (5, 130, 256) if name == "fp8_block" else (2, 5, 512)
    seen, first = set(), 0
    while first < format.scale_codes:
        encoded, placed = format.sweep(rng(), shape, first)
        scales = format.unpack(encoded, format.scale_name)
        assert (scales == scales[..., :1]).all() and placed == 10
        seen |= set(scales.flat)
        first += placed
    assert len(seen) == format.scale_codes


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", [(4, 2, 256), (4, 256)])
def test_take_keeps_values(name, shape):
    encoded = FORMATS[name].random(rng(), shape, 9.0)
    for index in (slice(1, 3), np.array([3, 0, 0]), slice(0, 0)):
        np.testing.assert_array_equal(encoded.take(index).decode(), encoded.decode()[index])


def test_rows_of_an_fp8_matrix_are_taken_in_bands():
    encoded = FORMATS["fp8_block"].random(rng(), (300, 40), 1.0)
    np.testing.assert_array_equal(encoded.take(slice(128, 300)).decode(), encoded.decode()[128:])
    with pytest.raises(ValueError, match="bands of 128"):
        encoded.take(slice(100, 200))


def test_names_bits_and_pickling():
    assert find_format("BFloat16") is FORMATS["bf16"] and find_format("q9") is None
    assert all(pickle.loads(pickle.dumps(format)) is format for format in FORMATS.values())
    assert FORMATS["bf16"].encode(np.ones((2, 2))).bits_at((1, 0)) == "0x3f80"
    assert FORMATS["q8_0"].encode(np.full((2, 64), 127.0)).bits_at((1, 40)) == "code 0x7f, scale 0x3c00"
    with pytest.raises(ValueError, match="multiple of 32"):
        FORMATS["q4_0"].layout((4, 48))


def test_normal_has_unit_variance():
    values = normal(rng(), (100_000,))
    assert abs(values.mean()) < 0.01 and abs(values.std() - 1) < 0.01
