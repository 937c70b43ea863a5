"""The register layouts of mma.sync's m16n8 shapes, and a kernel that runs one product in each warp."""

import numpy as np

from .harness import ptx_entry


def a_fragments(a):
    """[tile, 16, k] elements -> [tile, register, lane] words."""
    words = np.ascontiguousarray(a).view(np.uint32).reshape(len(a), 2, 8, -1, 4)
    return words.transpose(0, 3, 1, 2, 4).reshape(len(a), -1, 32)


def b_fragments(b):
    words = np.ascontiguousarray(b.transpose(0, 2, 1)).view(np.uint32).reshape(len(b), 8, -1, 4)
    return words.transpose(0, 2, 1, 3).reshape(len(b), -1, 32)


def c_fragments(c):
    return c.reshape(len(c), 2, 8, 4, 2).transpose(0, 1, 4, 2, 3).reshape(len(c), 4, 32)


def mma_kernel(opcode, a, b, c):
    """`in` is [tile, a + b + c registers, lane], and `out` is [tile, c registers, lane]. A block is one warp."""
    total = a + b + c

    def registers(first, count):
        return "{" + ", ".join(f"r{index}" for index in range(first, first + count)) + "}"

    return ptx_entry(f"""
        .reg .b32 r<{total + c}>, lane; mov.u32 lane, %laneid;
        mad.wide.u32 in, block, {128 * total}, in; mad.wide.u32 in, lane, 4, in;
        mad.wide.u32 out, block, {128 * c}, out; mad.wide.u32 out, lane, 4, out;
        {"".join(f"ld.global.b32 r{index}, [in+{128 * index}];" for index in range(total))}
        {opcode} {registers(total, c)}, {registers(0, a)}, {registers(a, b)}, {registers(a + b, c)};
        {"".join(f"st.global.b32 [out+{128 * index}], r{total + index};" for index in range(c))}""")
