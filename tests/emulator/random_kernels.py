"""Seeded random CUDA kernels: integer, float and half expressions inside loops, branches and warp exchanges."""

import random

VARIABLES = 5

# In a rule, U, F and H stand for further expressions of type unsigned, float and __half2.
RULES = {
    "U": [
        *("(U + U)", "(U - U)", "(U * U)", "(U ^ U)", "(U & ~U)", "(U << U % 32)", "unsigned(int(U) >> U % 32)"),
        *("(U / (U % 999 + 1))", "unsigned(int(U) % int(U % 999 + 2))", "__umulhi(U, U)", "__byte_perm(U, U, U)"),
        *("__funnelshift_l(U, U, U)", "unsigned(__popc(U) + __clz(U))", "unsigned(max(int(U), int(U)))"),
        *("unsigned(short(U))", "(F < F ? U : U)", "unsigned(__float2int_rn(F))", "__dp4a(U, U, U)", "in[U % 4096]"),
        *("__vsubss4(U, U)", "unsigned(U * 0x9e3779b97f4a7c15ull >> U % 64)", "local[U % 8]"),
    ],
    "F": [
        *("(F + F)", "(F - F)", "(F * F)", "(F * F - F)", "(F / F)", "fmaf(F, F, F)", "fminf(F, F)", "sqrtf(fabsf(F))"),
        *("uniform(U, 8.f)", "(U & 1 ? F : -F)", "rintf(F)", "__saturatef(F)", "__low2float(H)", "__fadd_rz(F, F)"),
        *("float(double(F) * F + F)", "__bfloat162float(__float2bfloat16(F))", "expf(fminf(F, 3.f))"),
    ],
    "H": ["__hadd2_rn(H, H)", "__hmul2_rn(H, H)", "__hfma2(H, H, H)", "__floats2half2_rn(F, F)", "__hmin2(H, H)"],
}


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def expression(self, kind, depth=2):
        if depth == 0:
            return f"{kind.lower()}{self.random.randrange(VARIABLES)}"
        return self.fill(self.random.choice(RULES[kind]), depth)

    def fill(self, rule, depth=3):
        return "".join(self.expression(c, self.random.randrange(depth)) if c in RULES else c for c in rule)

    def statements(self, count, converged, depth=2):
        return " ".join(self.statement(converged, depth) for _ in range(count))

    def statement(self, converged, depth):
        kind, roll = self.random.choice("UUFFH"), self.random.random()
        target, word = self.expression(kind, 0), self.expression("U", 0)
        if depth and roll < 0.1:
            branches = (self.statements(2, False, depth - 1) for _ in range(2))
            return self.fill("if (U & 2) ") + "{{ {} }} else {{ {} }}\n".format(*branches)
        if depth and roll < 0.2:
            rounds = "in[0] % 3 + 1" if converged else self.fill("U % 4")
            return f"for (int n = {rounds}; n; --n) {{ {self.statements(3, converged, depth - 1)} }}\n"
        if converged and roll < 0.3:
            return f"{word} += " + self.fill("__shfl_sync(~0u, U, U % 32) ^ __ballot_sync(~0u, U & 1);\n")
        if converged and roll < 0.4:
            exchange = f"shared[threadIdx.x] = U; __syncthreads(); {word} ^= shared[U % 64]; __syncthreads();\n"
            return self.fill(exchange)
        if roll < 0.45:
            return self.fill("local[U % 8] = U;\n")
        return f"{target} = {self.expression(kind, 3)};\n"


def random_source(count):
    kernels = []
    for seed in range(count):
        numbers = range(VARIABLES)
        start = "".join(
            f"unsigned u{n} = in[512 * {n} + thread_number()]; float f{n} = uniform(u{n} * 77, 4.f);"
            f"__half2 h{n} = __floats2half2_rn(f{n}, uniform(u{n}, 2.f));\n"
            for n in numbers
        )
        finish = "".join(
            f"results.add(u{n}), results.add(f{n} == f{n} ? f{n} : 1.f);"
            f"results.add(__hbeq2(h{n}, h{n}) ? *(unsigned*)&h{n} : 1);"
            for n in numbers
        )
        kernels.append(f"""KERNEL(random_{seed}, 64) {{
            __shared__ unsigned shared[64]; unsigned local[8] = {{}}; Results results(out);
            {start}{_Writer(seed).statements(16, converged=True)}{finish} }}""")
    return '#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include "common.cuh"\n' + "\n".join(kernels)
