"""One-instruction probes, and the edge and random values that they are run on.

A probe is PTX that sets d from a, b, c and e. A name's suffix is its width in bits, or `p` for a predicate.
"""

import itertools
import re

import numpy as np

from .harness import ptx_entry, random_words

COUNT = 4096
FLOAT_FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


def expand(*templates):
    """`add{.rn,.rz}{,.ftz}` stands for four probes."""
    probes = []
    for template in templates:
        parts = re.split(r"\{([^{} ]*,[^{} ]*)\}", template)
        choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
        probes += map("".join, itertools.product(*choices))
    return probes


def _integer_probes(bits):
    d, a, b, c = (f"{name}{bits}" for name in "dabc")
    kinds = f"{{.u{bits},.s{bits}}}"
    probes = expand(
        f"{{add,sub,mul.lo,mul.hi,div,rem,min,max}}{kinds} {d}, {a}, {b}",
        f"{{mad.lo,mad.hi,sad}}{kinds} {d}, {a}, {b}, {c}",
        f"{{abs.s,neg.s,not.b,cnot.b}}{bits} {d}, {a}",
        f"{{shl.b,shr.u,shr.s}}{bits} {d}, {a}, {{b32,3,{bits},70}}",
        f"setp{{.eq,.lt,.ge}}{kinds} dp, {a}, {b}",
        f"setp{{.lo,.hs}}.u{bits} dp, {a}, {b}",
        f"cvt{{,.sat}}{{.u8,.s8}}{kinds} d32, {a}",
        f"cvt{{.rn,.rz,.rm,.rp}}.f32{kinds} d32, {a}",
        f"cvt{{.rn,.rm}}{{.f16,.bf16}}{kinds} d16, {a}",
        f"cvt{{.rn,.rz,.rm,.rp}}.f64{kinds} d64, {a}",
    )
    if bits > 16:
        probes += expand(
            f"{{popc.b,clz.b,bfind.u,bfind.s,bfind.shiftamt.u,bfind.shiftamt.s}}{bits} d32, {a}",
            f"brev.b{bits} {d}, {a}",
            f"and.b32 b32, b32, 255; and.b32 c32, c32, 255; bfe{kinds} {d}, {a}, b32, c32",
            f"and.b32 c32, c32, 255; and.b32 e32, e32, 255; bfi.b{bits} {d}, {a}, {b}, c32, e32",
            f"bfe{kinds} {d}, {a}, b32, c32",
            f"add.cc.u{bits} {d}, {a}, {b}; addc.cc.u{bits} {d}, {d}, {c}; addc.u{bits} {d}, {d}, 0",
            f"sub.cc.u{bits} {d}, {a}, {b}; subc.cc.u{bits} {d}, {d}, {c}; subc.u{bits} {d}, {d}, 0",
            f"mad.lo.cc.u{bits} {d}, {a}, {b}, {c}; madc.hi.u{bits} {d}, {a}, {b}, {d}",
        )
    if bits < 64:
        probes += expand(f"mul.wide{kinds} d{2 * bits}, {a}, {b}", f"cvt{{.u64,.s64}}{kinds} d64, {a}")
    return probes


_WORD_PROBES = expand(
    "{add,sub}.sat.s32 d32, a32, b32",
    "mad.hi.sat.s32 d32, a32, b32, c32",
    "mad.wide{.u32,.s32} d64, a32, b32, c64",
    "mul24{.lo,.hi}{.u32,.s32} d32, a32, b32",
    "mad24{.lo,.hi}{.u32,.s32} d32, a32, b32, c32",
    "{min,max}{.relu.s32,.u16x2,.s16x2,.relu.s16x2} d32, a32, b32",
    "add.s16x2 d32, a32, b32",
    "{dp4a,dp2a.lo,dp2a.hi}{.u32,.s32}{.u32,.s32} d32, a32, b32, c32",
    "{vadd,vsub,vabsdiff,vmin,vmax,vavrg}{2,4}{.u32.u32.u32,.s32.s32.s32}{,.sat,.add} d32, a32, b32, c32",
    "shf{.l,.r}{.clamp,.wrap}.b32 d32, a32, b32, c32",
    "prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16} d32, a32, b32, c32",
    "prmt.b32 d32, a32, b32, {0x3210,0x5140,0x7362,0xba98,0x0c4f,0x1111}",
    "lop3.b32 d32, a32, b32, c32, {0,1,0x1e,0x3c,0x6a,0x80,0x96,0xb8,0xca,0xe8,0xea,0xf0,0xfe,0xff}",
    "{bmsk.clamp.b32,bmsk.wrap.b32,szext.clamp.s32,szext.wrap.s32,szext.clamp.u32,szext.wrap.u32} d32, a32, b32",
    "and.b32 b32, b32, 31; rem.s32 c32, c32, 20; fns.b32 d32, a32, b32, c32",
    "cvt.sat{.u32.s32,.s32.u32,.u16.s32,.s16.s32,.s16.u32} d32, a32",
    "cvt.pack.sat{.u16,.s16}.s32 d32, a32, b32",
    "cvt.pack.sat{.u8,.s8,.u4,.s4}.s32.b32 d32, a32, b32, c32",
    "set.lt{.u32,.f32}.s32 d32, a32, b32",
    "setp.le{.and,.or,.xor}.s32 ap|dp, a32, b32, !cp",
    "slct.b32.s32 d32, a32, b32, c32",
    "selp.b32 d32, a32, b32, cp",
    "elect.sync d32|ap, -1; selp.u32 d32, a32, d32, ap",
    "mov.u32 d32, %lanemask_{eq,lt,le,gt,ge}",
    "st.global.b32 [out], a32; atom.global{.inc.u32,.dec.u32,.min.s32,.max.u32,.and.b32,.exch.b32} a32, [out], b32;"
    " ld.volatile.global.b32 d32, [out]; mad.lo.u32 d32, d32, 3, a32",
    "st.shared.b32 [own], a32; atom.shared.cas.b32 a32, [own], b32, c32; "
    "ld.shared.s8 d32, [own+1]; xor.b32 d32, d32, a32",
)

_TESTS = "{.eq,.ne,.lt,.ge,.equ,.neu,.leu,.gtu,.num,.nan}"
_MODES, _INTEGRAL = "{.rn,.rz,.rm,.rp}", "{.rni,.rzi,.rmi,.rpi}"

_F32_PROBES = expand(
    f"{{add,sub,mul,div}}{_MODES}{{,.ftz}}.f32 d32, a32, b32",
    f"fma{_MODES}{{,.ftz}}.f32 d32, a32, b32, c32",
    "{add,mul}.rn{,.ftz}.sat.f32 d32, a32, b32",
    "{fma,mad}.rn.sat.f32 d32, a32, b32, c32",
    f"{{rcp,sqrt}}{_MODES}{{,.ftz}}.f32 d32, a32",
    "{min,max}{,.ftz}{,.NaN}{,.xorsign.abs}.f32 d32, a32, b32",
    "{neg,abs}{,.ftz}.f32 d32, a32",
    "copysign.f32 d32, a32, b32",
    "testp{.finite,.infinite,.number,.notanumber,.normal,.subnormal}.f32 dp, a32",
    f"setp{_TESTS}{{,.ftz}}.f32 dp, a32, b32",
    "slct{,.ftz}.b32.f32 d32, a32, b32, c32",
    "{ex2,lg2,rcp,rsqrt,sqrt,sin,cos}.approx{,.ftz}.f32 d32, a32",
    "tanh.approx.f32 d32, a32",
    "div{.approx,.full}{,.ftz}.f32 d32, a32, b32",
    f"cvt{_INTEGRAL}{{,.ftz}}{{.f32,.s32,.u32}}.f32 d32, a32",
    "cvt{.rni,.rzi}{.u8,.s8,.u16,.s16}.f32 d32, a32",
    "cvt{.rni,.rmi}{.u64,.s64}.f32 d64, a32",
    "cvt{,.ftz}{,.sat}.f32.f32 d32, a32",
    "cvt{,.ftz}.f64.f32 d64, a32",
    f"cvt{_MODES}{{,.ftz}}{{.f16,.bf16}}.f32 d16, a32",
    "cvt.rn.sat.f16.f32 d16, a32",
    "cvt{.rn,.rz}{.relu,.satfinite,.relu.satfinite}{.f16,.bf16}.f32 d16, a32",
    "cvt{.rn,.rz}{,.relu}{,.satfinite}{.f16x2,.bf16x2}.f32 d32, a32, b32",
    "cvt.rn.satfinite{,.relu}{.e4m3x2,.e5m2x2}.f32 d16, a32, b32",
    "cvt{.rna,.rna.satfinite,.rn,.rz,.rn.relu}.tf32.f32 d32, a32",
    "st.global.b32 [out], a32; red.global.add.f32 [out], b32; ld.volatile.global.b32 d32, [out]",
    "st.global.b64 [out], 1; red.global.add.v2.f32 [out], { a32, b32 }; ld.volatile.global.b64 d64, [out]",
    "div{.approx,.full}{,.ftz}.f32 d32, a32, {0f41500000,0f7f000000,0f00000010}",
    "{ex2,lg2,rcp,rsqrt,sqrt,tanh}.approx.f32 d32, {0f3fd00000,0f41500000,0f461c4000,0f44400000,0f3727c5ac,0f45330000}",
    "st.shared.b32 [own], a32; red.shared.add.f32 [own], b32; ld.shared.b32 d32, [own]",
)

_F64_PROBES = expand(
    f"{{add,sub,mul,div}}{_MODES}.f64 d64, a64, b64",
    f"fma{_MODES}.f64 d64, a64, b64, c64",
    f"{{rcp,sqrt}}{_MODES}.f64 d64, a64",
    "{min,max,copysign}.f64 d64, a64, b64",
    "{neg,abs,rcp.approx.ftz,rsqrt.approx,rsqrt.approx.ftz,cvt.sat.f64}.f64 d64, a64",
    "testp{.finite,.normal,.subnormal}.f64 dp, a64",
    f"setp{_TESTS}.f64 dp, a64, b64",
    f"cvt{_INTEGRAL}{{.f64,.s64,.u64}}.f64 d64, a64",
    "cvt{.rni,.rzi}{.s32,.u32,.s16,.u16,.u8}.f64 d32, a64",
    f"cvt{_MODES}{{,.ftz}}.f32.f64 d32, a64",
    "cvt{.rn,.rz}{.f16,.bf16}.f64 d16, a64",
    "st.global.b64 [out], a64; red.global.add.f64 [out], b64; ld.volatile.global.b64 d64, [out]",
    "st.shared.b64 [own], a64; red.shared.add.f64 [own], b64; ld.shared.b64 d64, [own]",
)


def _half_probes(name):
    is_f16 = name == "f16"
    ftz, sat = ("{,.ftz}", "{,.sat}") if is_f16 else ("", "")
    probes = []
    for kind, bits in ((name, 16), (f"{name}x2", 32)):
        d, a, b, c = (f"{letter}{bits}" for letter in "dabc")
        probes += expand(
            f"{{add,sub,mul}}.rn{ftz}{sat}.{kind} {d}, {a}, {b}",
            f"fma.rn{ftz}{'{,.sat,.relu}' if is_f16 else '{,.relu}'}.{kind} {d}, {a}, {b}, {c}",
            f"{{min,max}}{ftz}{{,.NaN,.xorsign.abs}}.{kind} {d}, {a}, {b}",
            f"{{neg,abs}}{ftz}.{kind} {d}, {a}",
            f"{{tanh.approx,ex2.approx{'' if is_f16 else '.ftz'}}}.{kind} {d}, {a}",
            f"set{{.lt,.neu}}{{.u{bits},.{kind}}}.{kind} {d}, {a}, {b}",
            f"setp{{.eq,.gtu}}{ftz}.{kind} {'ap|' * (bits == 32)}dp, {a}, {b}",
            f"st.global.b{bits} [out], {a}; red.global.add.noftz.{kind} [out], {b}; "
            f"ld.volatile.global.b{bits} {d}, [out]",
        )
    probes += expand(
        f"cvt{{,.ftz}}.f32.{name} d32, a16",
        f"cvt.f64.{name} d64, a16",
        f"cvt{_INTEGRAL}{{.{name},.s16,.u16}}.{name} d16, a16",
        f"cvt.rzi{{.s32,.u32}}.{name} d32, a16",
        f"cvt.rzi{{.s64,.u64}}.{name} d64, a16",
        f"cvt.rn.{'bf16' if is_f16 else 'f16'}.{name} d16, a16",
    )
    if is_f16:
        probes += expand(
            "cvt.rn.satfinite{,.relu}{.e4m3x2,.e5m2x2}.f16x2 d16, a32", "cvt.rn{,.relu}.f16x2{.e4m3x2,.e5m2x2} d32, a16"
        )
    return probes


PROBES = {
    "b16": _integer_probes(16),
    "b32": _integer_probes(32) + _WORD_PROBES,
    "b64": _integer_probes(64),
    "f32": _F32_PROBES,
    "f64": _F64_PROBES,
    "f16": _half_probes("f16"),
    "bf16": _half_probes("bf16"),
}


def _edges(domain):
    """32 values, of which the first eight are the most special."""
    if domain not in FLOAT_FIELDS:
        bits = int(domain[1:])
        top = 1 << (bits - 1)
        edges = [0, 1, -1, top, top - 1, 31, 32, 2, top + 1, -2, 3, 7, 8, 15, 16, 17, 24, 33, 63, 64, 65, 127, 128, 255]
        edges += [256, 257, -128, -129, 0x7FFF, 0xFFFF, (1 << 24) + 1, top // 2 + (top >> 25) + 1]
        return [edge % (1 << bits) for edge in edges]
    exponent_bits, fraction_bits = FLOAT_FIELDS[domain]
    unit, sign = 1 << fraction_bits, 1 << (exponent_bits + fraction_bits)
    one, infinity = sign // 2 - unit, sign - unit
    edges = [0, sign, one, sign | one, infinity, sign | infinity, infinity + unit // 2 + 5, sign | infinity + 3]
    edges += [
        1,
        sign | 1,
        unit - 1,
        unit,
        sign | unit,
        unit + 1,
        2 * unit - 1,
        one - 1,
        one - 2,
        one + 1,
        sign | one + 1,
    ]
    edges += [one - unit, sign | one - unit, one + unit // 2, one + unit + unit // 4, infinity - 1, sign | infinity - 1]
    edges += [infinity - unit, infinity - 2 * unit + 1, sign - 1, unit // 2, one + 7 * unit, sign | one + 7 * unit - 1]
    return [*edges, one + min(31, (1 << exponent_bits - 1) - 1) * unit]


def probe_inputs(domain):
    """[4, COUNT]: every pair of edges, every triple of the special ones, and random values of several kinds."""
    bits = int(domain.lstrip("bf"))
    values = random_words(domain, 4 * COUNT, np.uint64).reshape(4, COUNT) >> np.uint64(64 - bits)
    dice = random_words(f"{domain} dice", 4 * COUNT, np.uint16).reshape(4, COUNT).astype(np.uint64)
    edges = np.array(_edges(domain), np.uint64)
    values[:, :1536] = edges[dice[:, :1536] % 32]
    values[:2, :1024] = edges[np.indices((32, 32)).reshape(2, -1)]
    values[:3, 1024:1536] = edges[np.indices((8, 8, 8)).reshape(3, -1)]
    if domain in FLOAT_FIELDS:
        exponent_bits, fraction_bits = FLOAT_FIELDS[domain]
        bias, mask = (1 << exponent_bits - 1) - 1, np.uint64(((1 << exponent_bits) - 1) << fraction_bits)
        exponents = bias - 12 + dice % 24
        exponents[:, 3072:3584] = np.array([[0], [bias - 2], [0], [0]], np.uint64) + dice[:, 3072:3584] % 3  # underflow
        values[:, 2048:] = (values & ~mask | exponents << np.uint64(fraction_bits))[:, 2048:]
        dropped = (dice // 32 % fraction_bits)[:, 3328:]  # short significands give ties and exact results
        values[:, 3328:] = values[:, 3328:] >> dropped << dropped
    else:
        values[:, 3072:] >>= dice[:, 3072:] % bits
    if bits == 16:
        values |= np.roll(values, 777, axis=1) << np.uint64(16)
    return values


def probe_kernel(probes):
    """Row j of `out` gets probe j's results. Each probe loads its own operands, so that ptxas keeps them apart."""
    body = """
        .reg .b16 a16, b16, c16, e16, d16; .reg .b32 a32, b32, c32, e32, d32, own; .reg .b64 a64, b64, c64, e64, d64;
        .reg .pred ap, cp, dp; .shared .align 8 .b8 cells[2048];
        mov.u32 own, %tid.x; mov.u32 d32, cells; mad.lo.u32 own, own, 8, d32;
        mad.wide.u32 in, i, 8, in; mad.wide.u32 out, i, 8, out;"""
    for probe in probes:
        for name in sorted(set(re.findall(r"(?<![\w.])[abce](?:16|32|64|p)\b", probe)) - {"ap"}):
            load = f"ld.global.b{name[1:].replace('p', '32')} {name.replace('p', '32')}"
            body += f"\n{load}, [in+{8 * COUNT * 'abce'.index(name[0])}];"
            body += "and.b32 d32, c32, 1; setp.ne.u32 cp, d32, 0;" * (name == "cp")
        width = re.search(r"\bd(16|32|64|p)\b", probe)[1]
        store = (
            "selp.u32 d32, 1, 0, dp; st.global.b32 [out], d32"
            if width == "p"
            else f"st.global.b{width} [out], d{width}"
        )
        body += f"\n{probe}; {store}; add.u64 out, out, {8 * COUNT};"
    return ptx_entry(body)
