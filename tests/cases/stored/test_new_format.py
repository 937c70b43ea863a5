"""A new weight format is one record and one entry of FORMATS. Every other package learns the rest from the record."""

import pickle

import numpy as np
import pytest

from contract.numerics import FORMATS, as_interval, find_format, judge
from contract.numerics.formats.blocks import CheckpointNames, SeparateScales
from contract.numerics.formats.scalars import F16, U8
from contract.numerics.fusion import Table
from tests.cases.stored.tools import complaint, load, normal, random_bytes, save_safetensors

INT4 = SeparateScales(
    "int4_g64",
    group=64,
    elements=Table(np.arange(16) - 8),
    element_type=U8,
    scale=F16,
    zero_point=8,
    aliases=("w4a16",),
    checkpoints=(CheckpointNames(".qweight", ".scales"),),
)
SHAPE = {"n": 3, "k": 128}


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(FORMATS, INT4.name, INT4)


def test_a_contract_declares_it_and_gets_values(tmp_path):
    w = load(tmp_path, "W4A16[n, k]", SHAPE)
    assert w.format is INT4 is pickle.loads(pickle.dumps(INT4))
    parts = {name: (part.shape, part.array_dtype) for name, part in INT4.layout(w.shape).items()}
    assert parts == {"codes": ((3, 64), "uint8"), "scales": ((3, 2), "float16")}
    assert w.decode().std() > 0


def test_it_is_read_from_a_checkpoint(tmp_path):
    codes, scales = random_bytes(3, 64), normal(3, 2, dtype=np.float16)
    save_safetensors(tmp_path / "m.safetensors", {"up.qweight": codes, "up.scales": scales, "down.qweight": codes})
    elements = np.stack([codes & 15, codes >> 4], -1).reshape(3, 128) - 8.0
    w = load(tmp_path, "int4_g64[n, k] = m.safetensors:up", SHAPE)
    np.testing.assert_array_equal(w.decode(), elements * scales.repeat(64, -1))
    assert "int4_g64 also needs 'down.scales'" in complaint(tmp_path, "int4_g64[n, k] = m.safetensors:down", SHAPE)


def test_a_product_with_it_is_judged():
    f32, rng = find_format("f32"), np.random.default_rng(0)
    x, w = f32.random(rng, (2, 128), 1.0), INT4.encode(normal(3, 128))
    assert abs(w.decode() - normal(3, 128)).max() < 0.3
    wanted, product = as_interval(x) @ as_interval(w).T, x.decode() @ w.decode().T
    assert judge(wanted, f32.encode(product)).wrong is None
    assert judge(wanted, f32.encode(product * 1.01)).wrong.all()


def test_a_misspelt_trait_is_refused():
    with pytest.raises(TypeError, match="no attribute 'zeropoint'"):
        SeparateScales("other", 64, INT4.elements, U8, F16, zeropoint=8)
