"""The tensor core and the scalar float instructions, against inputs and results recorded on an H100."""

import numpy as np
import pytest

from contract.backends.emulator import Program

from .fragments import a_fragments, b_fragments, c_fragments, mma_kernel
from .harness import DATA, assert_same_bits, launch, ptx_entry

VECTORS = np.load(DATA / "h100_vectors.npz")
INPUTS = {
    **dict.fromkeys(("ex2", "lg2", "rcp", "rsqrt", "sqrt", "tanh"), ("unary_x",)),
    **dict.fromkeys(("add", "mul", "min", "max"), ("arith_a", "arith_b")),
    **dict.fromkeys(("neg", "abs"), ("arith_a",)),
    "fma": ("arith_a", "arith_b", "arith_c"),
    "div": ("div_a", "div_b"),
    "cvt": ("cvt_x",),
}


@pytest.mark.parametrize(("name", "k"), [("bf16", 16), ("f16", 16), ("tf32", 8), ("e4m3", 32)])
def test_mma(name, k):
    a, b, c, d = (VECTORS[f"mma_{name}_{part}"] for part in "abcd")
    program = Program(mma_kernel(f"mma.sync.aligned.m16n8k{k}.row.col.f32.{name}.{name}.f32", 4, 2, 4))
    registers = np.concatenate([a_fragments(a), b_fragments(b), c_fragments(c)], axis=1)
    out = np.zeros((len(a), 4, 32), np.uint32)
    assert not launch(program, len(a), 32, registers=registers, out=out).faults
    assert_same_bits(out, c_fragments(d))


@pytest.mark.parametrize("opcode", [key for key in VECTORS if "." in key])
def test_scalar(opcode):
    wanted = VECTORS[opcode]
    widens = opcode.startswith("cvt") and not opcode.endswith(".f32")
    inputs = [VECTORS[key] for key in (("widen_x",) if widens else INPUTS[opcode.split(".")[0]])]
    sources = ["0f00000000"] * (wanted.itemsize == 1) + [f"x{index}" for index in range(len(inputs))]
    bits = max(16, 8 * wanted.itemsize)
    program = Program(
        ptx_entry(f"""
        .reg .b{8 * inputs[0].itemsize} x<3>; .reg .b{bits} y;
        mad.wide.u32 in, i, {4 * len(inputs)}, in; mad.wide.u32 out, i, {wanted.itemsize}, out;
        {"".join(f"ld.global.b{8 * x.itemsize} x{index}, [in+{4 * index}];" for index, x in enumerate(inputs))}
        {opcode} y, {", ".join(sources)};
        st.global.b{8 * wanted.itemsize} [out], y;""")
    )
    out = np.zeros_like(wanted)
    assert not launch(program, len(out), 1, columns=np.stack(inputs, axis=1).astype(np.uint32), out=out).faults
    assert_same_bits(out, wanted, *inputs)
