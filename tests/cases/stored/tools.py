"""Writes small checkpoints with the formats' own libraries, and loads an input from them as a run would."""

import re

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from contract.cases.case import Case, Origin
from contract.cases.inputs import InputMaker
from contract.errors import NoVerdict
from contract.spec.load import load_contract
from tests.support import write_project

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def random_bytes(*shape, seed=0, low=0, high=256):
    return np.random.default_rng(seed).integers(low, high, shape, np.uint8)


def fp4_values(packed):
    return np.stack([E2M1[packed & 15], E2M1[packed >> 4]], -1).reshape(*packed.shape[:-1], -1)


def modelopt(layer, n, k, seed=0):
    """The tensors, and the values that they stand for."""
    codes, scale = random_bytes(n, k // 2, seed=seed), np.array(0.01 * (seed + 1), np.float32)
    scales = abs(normal(n, k // 16, seed=seed)).astype(ml_dtypes.float8_e4m3fn)
    tensors = {f"{layer}.weight": codes, f"{layer}.weight_scale": scales, f"{layer}.weight_scale_2": scale}
    return tensors, fp4_values(codes) * scales.astype(np.float64).repeat(16, -1) * float(scale)


def save_safetensors(file, tensors):
    safetensors.numpy.save_file(tensors, file, metadata={"format": "pt"})


def save_gguf(file, tensors, alignment=None):
    """Each tensor is an array, or its bytes and its GGML type."""
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_token_list(["a", "bc", "é"])
    writer.add_token_scores([0.5, 1.0, 2.0])
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load(folder, declaration, shape, at=None, served=None):
    """The input `w`, in a contract with this shape, for a case that has the sizes `at` instead."""
    fields = {
        "inputs": {"w": declaration},
        "outputs": {"y": "f32[1]"},
        "launch": {"entry": "scale", "grid": 1, "block": 1, "args": "y"},
        "shapes": [shape],
        "served": served and [served],
        "dims": None,
    }
    contract = load_contract(write_project(folder, {"reader": fields}) / "contract.yaml")
    case = Case(shape | (at or {}), {}, Origin.EDGE)
    return InputMaker(None).make(contract.sets["demo"].kernels["reader"], case).tensors["w"]


def complaint(folder, declaration, shape, **more):
    """The error's message, which must start with the contract's file and the line of the declaration."""
    with pytest.raises(NoVerdict) as caught:
        load(folder, declaration, shape, **more)
    line = int(re.match(r".*contract\.yaml:(\d+): ", str(caught.value))[1])
    assert (folder / "contract.yaml").read_text().splitlines()[line - 1].strip().startswith("w:")
    return str(caught.value)
