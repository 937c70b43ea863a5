"""A file that cannot give the input is reported at the declaration's line, with the cause."""

import json
import pickle
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest

from contract.numerics.formats.gguf_package import gguf_package_format
from tests.cases.stored.tools import complaint, modelopt, normal, save_gguf, save_safetensors

MATRIX = {"experts": 2, "n": 6, "k": 64}
SOURCES = {"m.safetensors": ":norm.weight", "m.gguf": ":output.weight", "w.npy": ""}


@pytest.fixture
def folder(tmp_path):
    nvfp4, fp8 = modelopt("up", 6, 64)[0], normal(6, 64, dtype=ml_dtypes.float8_e4m3fn)
    tensors = nvfp4 | {
        "norm.weight": normal(6, 64),
        "model.layers.0.mlp.down_proj.weight": normal(6, 64),
        "experts.0.w": normal(6, 64),
        "experts.1.w": normal(6, 64),
        "uneven.0.w": normal(6, 64),
        "uneven.1.w": normal(7, 64),
        "per_row.weight": fp8,
        "per_row.weight_scale": normal(6, 1),
        "bare.weight": nvfp4["up.weight"],
        "bare.weight_scale": nvfp4["up.weight_scale"],
    }
    save_safetensors(tmp_path / "m.safetensors", tensors)
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    save_gguf(
        tmp_path / "m.gguf", {"up": (gguf.quants.quantize(normal(6, 64), q8_0), q8_0), "output.weight": normal(6, 64)}
    )
    np.save(tmp_path / "w.npy", normal(6, 64))
    np.save(tmp_path / "double.npy", normal(6, 64, dtype=np.float64))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(normal(6, 64)))
    shards = {"gone": "absent.safetensors", "moved": "m.safetensors"}
    (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (tmp_path / "list.safetensors.index.json").write_text("[]")
    return tmp_path


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("bf16[n, k] = m.safetensors:norm.weight", "is f32, not bf16, and nothing is converted; declare it as f32"),
        ("nvfp4[n, k] = m.safetensors:norm.weight", "declare it as f32"),
        ("bf16[n, k] = m.safetensors:up.weight", "declare it as nvfp4"),
        ("mxfp4[n, k] = m.safetensors:up", "declare it as nvfp4"),
        ("q4_0[n, k] = m.gguf:up", "declare it as q8_0"),
        ("f32[n, k] = double.npy", "is float64, not f32, and nothing is converted; save it as f32"),
        ("nvfp4[n, k] = w.npy", "several buffers"),
        ("nvfp4[n, k] = m.safetensors:bare", "also needs 'bare.weight_scale_2'"),
        ("fp8_block[n, k] = m.safetensors:per_row", "as two inputs"),
        ("f32[n, k] = m.safetensors:norm.wieght", "did you mean 'norm.weight'?"),
        ("f32[n, k] = m.safetensors:down_proj", "did you mean 'model.layers.0.mlp.down_proj.weight'?"),
        ("f32[n, k] = m.gguf:output", "did you mean 'output.weight'?"),
        ("f32[experts, n, k] = m.safetensors:expert.{expert}.w", "did you mean 'experts.0.w'?"),
        ("f32[n, k] = m.gguf", "name one of the 2 tensors"),
        ("f32[n, k] = w.npy:weight", "remove `:weight`"),
        ("f32[experts, n, k] = m.safetensors:experts.0.w", "write {expert} in the name"),
        ("f32[experts, n, k] = m.safetensors:uneven.{expert}.w", "'uneven.1.w' has the shape [7, 64]"),
        (
            "f32[experts + 1, n, k] = m.safetensors:experts.{expert}.w",
            "needs [3, 6, 64], and the file has f32[2, 6, 64]",
        ),
        ("f32[k, n] = w.npy", "`shapes` needs [64, 6], and the file has f32[6, 64]"),
        ("f32[n, k] = objects.npy", "pickled objects"),
        ("f32[n, k] = pickle.npy", "is a pickle"),
        ("f32[n, k] = m.safetensors.index.json:gone", "absent.safetensors, which is missing"),
        ("f32[n, k] = m.safetensors.index.json:moved", "which does not have it"),
        ("f32[n, k] = list.safetensors.index.json:w", "`weight_map`"),
    ],
)
def test_a_wrong_declaration(folder, declaration, words):
    assert words in complaint(folder, declaration, MATRIX)


def test_a_served_shape_past_the_file_is_reported_on_any_backend(folder):
    assert "`served` needs [7, 64]" in complaint(folder, "f32[n, k] = w.npy", MATRIX, served=MATRIX | {"n": 7})


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("kept", [3, 20, 100, -1])
def test_a_truncated_file(folder, name, kept):
    (folder / name).write_bytes((folder / name).read_bytes()[:kept])
    assert "truncated" in complaint(folder, f"f32[n, k] = {name}{SOURCES[name]}", MATRIX)


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("", "is empty"),
        ("<html><body>Access denied</body></html>", "is not a"),
    ],
)
def test_a_file_that_holds_something_else(folder, name, content, words):
    (folder / name).write_text(content)
    assert words in complaint(folder, f"f32[n, k] = {name}{SOURCES[name]}", MATRIX)


@pytest.mark.parametrize("package", ["safetensors", "gguf"])
def test_a_missing_package(folder, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    message = complaint(folder, f"f32[n, k] = m.{package}:w", MATRIX)
    assert f"needs the {package} package: pip install 'kernelgate[weights]'" in message


def test_a_type_that_needs_the_gguf_package(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    monkeypatch.setattr("contract.numerics.formats.gguf_package_format", gguf_package_format.__wrapped__)
    assert "the type q5_k needs the gguf package" in complaint(folder, "q5_k[n, k] = m.gguf:up", MATRIX)
