"""The tensor core and the scalar float instructions, against inputs and results recorded on an H100."""

import numpy as np
import pytest

from contract.emulator import Program

from .fragments import a_fragments, b_fragments, c_fragments, mma_kernel
from .harness import DATA, assert_same_bits, launch, ptx_entry, random_words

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


@pytest.mark.parametrize("kind", ["f32.bf16.bf16.f32", "s32.s8.s8.s32"])
def test_neighbouring_products_give_what_they_give_one_by_one(kind):
    opcode = f"mma.sync.aligned.m16n8k{16 if 'bf16' in kind else 32}.row.col.{kind}"
    x, y, z = "{r0, r1, r2, r3}", "{r4, r5, r6, r7}", "{r8, r9, r10, r11}"
    products = [(y, x, y), (z, x, y), (y, x, z), (y, x, y), (z, y, z), (x, x, "{r9, r8, r4, r5}"), *[(z, x, z)] * 9]
    registers = random_words(kind, 14 * 32) & 0x807F807F | 0x3E003E00

    def results(between):
        out = np.zeros_like(registers)
        body = f"""
            .reg .b32 r<14>; mad.wide.u32 in, i, 56, in; mad.wide.u32 out, i, 56, out;
            {"".join(f"ld.global.b32 r{n}, [in+{4 * n}];" for n in range(14))}
            {between.join(f"{opcode} {d}, {a}, {{r12, r13}}, {c};" for d, a, c in products)}
            {"".join(f"st.global.b32 [out+{4 * n}], r{n};" for n in range(14))}"""
        launch(Program(ptx_entry(body)), 1, 32, registers=registers, out=out)
        return out

    assert_same_bits(results(""), results("bar.warp.sync -1;"))
