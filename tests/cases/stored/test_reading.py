"""Each kind of file gives the values, and the bytes, that it stores."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from contract.numerics.formats.gguf_package import TYPES
from tests.cases.stored.tools import fp4_values, load, modelopt, normal, random_bytes, save_gguf, save_safetensors

SCALARS = {
    "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2, "i8": np.int8, "i32": np.int32, "i64": np.int64,
}  # fmt: skip
GGUF_BLOCKS = ["q4_0", "q8_0", "q4_k", "q6_k", "gguf_mxfp4", *TYPES]
MATRIX = {"n": 6, "k": 64}


@pytest.mark.parametrize("type", SCALARS)
def test_a_plain_safetensors_tensor(tmp_path, type):
    stored = (9 * normal(6, 64)).astype(SCALARS[type])
    save_safetensors(tmp_path / "my model.safetensors", {"other": normal(3), "a.weight": stored})
    w = load(tmp_path, f"{type}[n, k] = my model.safetensors:a.weight", MATRIX)
    assert w.parts[""].tobytes() == stored.tobytes()
    assert_array_equal(w.decode(), stored.astype(np.float64))


@pytest.mark.parametrize(
    ("type", "saved"),
    [
        ("f32", lambda a: a),
        ("f32", np.asfortranarray),
        ("f32", lambda a: a.astype(">f4")),
        ("i32", lambda a: a),
        ("bf16", lambda a: a),
        ("bf16", lambda a: a.view(np.uint16)),
        ("e4m3", lambda a: a),
        ("e5m2", lambda a: a.view(np.uint8)),
    ],
)
def test_npy(tmp_path, type, saved):
    stored = (9 * normal(6, 64)).astype(SCALARS[type])
    np.save(tmp_path / "w.npy", saved(stored))
    assert load(tmp_path, f"{type}[n, k] = w.npy", MATRIX).parts[""].tobytes() == stored.tobytes()


def test_npy_of_gguf_blocks(tmp_path):
    blocks = gguf.quants.quantize(normal(6, 64), gguf.GGMLQuantizationType.Q4_0)
    np.save(tmp_path / "w.npy", blocks)
    assert_array_equal(load(tmp_path, "q4_0[n, k] = w.npy", MATRIX).parts[""], blocks)


@pytest.mark.parametrize("name", ["up", "up.weight"])
def test_modelopt_nvfp4(tmp_path, name):
    tensors, values = modelopt("up", 6, 64)
    save_safetensors(tmp_path / "m.safetensors", tensors)
    w = load(tmp_path, f"nvfp4[n, k] = m.safetensors:{name}", MATRIX)
    assert [part.tobytes() for part in w.parts.values()] == [tensor.tobytes() for tensor in tensors.values()]
    assert_allclose(w.decode(), values, rtol=1e-12)


@pytest.mark.parametrize("name", ["up", "up.weight", "up.weight_packed"])
def test_compressed_tensors_nvfp4_divides_by_its_global_scale(tmp_path, name):
    tensors, values = modelopt("up", 6, 64)
    codes, scales, scale = tensors.values()
    renamed = {"up.weight_packed": codes, "up.weight_scale": scales, "up.weight_global_scale": 1 / scale.reshape(1)}
    save_safetensors(tmp_path / "m.safetensors", renamed)
    assert_allclose(load(tmp_path, f"nvfp4[n, k] = m.safetensors:{name}", MATRIX).decode(), values, rtol=2e-7)


@pytest.mark.parametrize(
    ("codes_name", "scales_name", "name"),
    [
        ("down_proj_blocks", "down_proj_scales", "down_proj"),
        ("down_proj_blocks", "down_proj_scales", "down_proj_blocks"),
        ("mlp2_weight.blocks", "mlp2_weight.scales", "mlp2_weight"),
        ("down.weight_packed", "down.weight_scale", "down"),
    ],
)
def test_mxfp4(tmp_path, codes_name, scales_name, name):
    codes, scales = random_bytes(3, 6, 32), random_bytes(3, 6, 2, low=120, high=130)
    blocks = codes.reshape(3, 6, 2, 16) if codes_name.endswith("blocks") else codes
    save_safetensors(tmp_path / "m.safetensors", {codes_name: blocks, scales_name: scales})
    w = load(tmp_path, f"mxfp4[experts, n, k] = m.safetensors:{name}", {"experts": 3, **MATRIX})
    assert_array_equal(w.decode(), fp4_values(codes) * 2.0 ** (scales.repeat(32, -1) - 127.0))


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("scale_inv", np.float32), ("scale_inv", ml_dtypes.float8_e8m0fnu), ("scale", ml_dtypes.bfloat16)],
)
def test_fp8_with_block_scales_and_partial_tiles(tmp_path, suffix, dtype):
    codes, scales = normal(130, 300, dtype=ml_dtypes.float8_e4m3fn), abs(normal(2, 3)).astype(dtype)
    save_safetensors(tmp_path / "m.safetensors", {"up.weight": codes, f"up.weight_{suffix}": scales})
    values = codes.astype(np.float64) * scales.astype(np.float64).repeat(128, 0).repeat(128, 1)[:130, :300]
    declaration, shape = "fp8_block[n, k] = m.safetensors:up.weight", {"n": 130, "k": 300}
    assert_array_equal(load(tmp_path, declaration, shape).decode(), values)
    assert_array_equal(load(tmp_path, declaration, shape, at={"n": 129, "k": 131}).decode(), values[:129, :131])


def test_experts_are_stacked_from_shards_and_an_unused_shard_may_be_absent(tmp_path):
    experts = [modelopt(f"experts.{expert}.up", 6, 64, seed=expert) for expert in range(12)]
    tensors = {name: tensor for named, _ in experts for name, tensor in named.items()}
    shards = {name: "b.safetensors" if "scale" in name else "a.safetensors" for name in tensors}
    for shard in set(shards.values()):
        save_safetensors(tmp_path / shard, {name: tensors[name] for name in tensors if shards[name] == shard})
    index = {"weight_map": shards | {"head.weight": "absent.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    source, values = "model.safetensors.index.json:experts.{expert}.up", np.stack([each for _, each in experts])
    for count in (1, 11, 15):
        w = load(tmp_path, f"nvfp4[experts, n, k] = {source}", {"experts": 11, **MATRIX}, at={"experts": count})
        assert_allclose(w.decode(), values[np.arange(count) % 12], rtol=1e-12)
    scales = load(tmp_path, f"f32[experts] = {source}.weight_scale_2", {"experts": 3})
    assert_allclose(scales.decode(), [0.01, 0.02, 0.03], rtol=1e-7)


@pytest.mark.parametrize("type", GGUF_BLOCKS)
def test_every_gguf_block_type(tmp_path, type):
    kind = gguf.GGMLQuantizationType[type.removeprefix("gguf_").upper()]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_bytes(2, 3, 2 * size, high=0x78)  # so that every scale is finite
    save_gguf(tmp_path / "m.gguf", {"first": normal(5), "blk.0.ffn_up_exps.weight": (blocks, kind)})
    declaration = f"{type}[experts, n, k] = m.gguf:blk.0.ffn_up_exps.weight"
    shape = {"experts": 2, "n": 3, "k": 2 * values}
    assert_array_equal(load(tmp_path, declaration, shape).parts[""], blocks)
    corner = load(tmp_path, declaration, shape, at={"n": 2, "k": values})
    wanted = gguf.quants.dequantize(blocks, kind)[:, :2, :values]
    assert_allclose(corner.decode(), wanted, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("alignment", [None, 256])
def test_plain_gguf_tensors_at_the_files_alignment(tmp_path, alignment):
    tensors = {
        "f32": normal(6, 64),
        "f16": normal(6, 64, dtype=np.float16),
        "bf16": normal(6, 64, dtype=SCALARS["bf16"]),
    }
    as_bytes = (tensors["bf16"].view(np.uint8), gguf.GGMLQuantizationType.BF16)
    save_gguf(tmp_path / "m.gguf", {"first": normal(5), **tensors, "bf16": as_bytes}, alignment)
    for type, stored in tensors.items():
        assert load(tmp_path, f"{type}[n, k] = m.gguf:{type}", MATRIX).parts[""].tobytes() == stored.tobytes()


@pytest.mark.parametrize(("n", "k"), [(1, 16), (5, 48), (6, 80), (7, 32), (31, 272)])
def test_a_derived_shape_takes_the_corner_and_repeats_what_is_too_small(tmp_path, n, k):
    tensors, values = modelopt("up", 6, 64)
    save_safetensors(tmp_path / "m.safetensors", tensors)
    w = load(tmp_path, "nvfp4[n, k] = m.safetensors:up", MATRIX, at={"n": n, "k": k})
    assert_allclose(w.decode(), np.tile(values, (6, 5))[:n, :k], rtol=1e-12)


def test_zero_rows(tmp_path):
    np.save(tmp_path / "x.npy", normal(6, 64))
    assert load(tmp_path, "f32[rows, k] = x.npy", {"rows": 6, "k": 64}, at={"rows": 0}).decode().shape == (0, 64)
