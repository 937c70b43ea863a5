"""No kernel can crash the process, and no result depends on the host's processor."""

import json
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from contract.emulator import Hang, Program, Trap, Unsupported

from .cases import DIGESTS, DYNAMIC_SHARED, all_cases
from .harness import launch

MUTATED = [
    *("language/calls", "language/pointers", "language/branches", "warps/divergence", "warps/barriers", "warps/chain"),
    *("warps/votes", "warps/locks", "tiles/matrix_moves", "tiles/async_copies", "libraries/groups_of_warps"),
]
WILD_NUMBERS = ["0", "1", "-1", "31", "64", "4097", "2147483647", "-2147483648", "2097152", "17592186044416"]


def only_entry(ptx, entry):
    """The text before the entry's body, and the body's lines."""
    start = ptx.index("{", ptx.index(f".entry {entry}("))
    end = ptx.find(".visible .entry", start)
    return ptx[:start], ptx[start : end if end > 0 else None].splitlines()


def mutate(lines, rng):
    """Drops an instruction, or changes one of its numbers, registers or labels."""
    at = rng.choice([index for index, line in enumerate(lines) if re.match(r"[a-z@]", line)])
    tokens = list(re.finditer(r"(?<=[ \t+])-?\d+\b|%[a-z]+\d+|\$L__\w+", lines[at]))
    if not tokens or rng.random() < 0.2:
        lines[at] = ""
        return
    token = rng.choice(tokens)
    family = re.match(r"%[a-z]+|\$L__|", token[0])[0]
    choices = re.findall(re.escape(family) + r"(?:BB\d+_)?\d+", "\n".join(lines)) if family else WILD_NUMBERS
    lines[at] = lines[at][: token.start()] + rng.choice(choices) + lines[at][token.end() :]


def ending_of_mutant(case, seed):
    rng = random.Random(seed)
    head, lines = only_entry(case.ptx, case.entry)
    for _ in range(3):
        mutate(lines, rng)
    padded = np.zeros(case.row_words + 512, np.uint32)
    options = {"entry": case.entry, "shared": DYNAMIC_SHARED, "settings": {"schedule": seed % 3, "max_steps": 10**6}}
    try:
        program = Program(head + "\n".join(lines))
        outcome = launch(program, case.grid, case.block, **options, inputs=case.inputs.copy(), out=padded[256:-256])
    except (Hang, Trap, Unsupported) as error:
        return type(error).__name__
    finally:
        assert not padded[:256].any() and not padded[-256:].any()
    return "faults" if outcome.faults else "clean"


def test_mutants_end_in_an_orderly_way():
    cases = all_cases()
    endings = Counter(ending_of_mutant(cases[name](), seed) for name in MUTATED for seed in range(8))
    assert {"clean", "faults", "Hang", "Trap"} <= set(endings)


ON_PLAIN_PROCESSOR = """
import json, sys
from contract.emulator.llvm import jit
jit.host = lambda: ("generic", "")
from tests.emulator.cases import all_cases, digests, run_emulated
cases = {name: all_cases()[name]() for name in sys.argv[1:]}
print(json.dumps({name: digests(case, run_emulated(case)[0]) for name, case in cases.items()}))
"""


def test_a_processor_without_fma_or_wide_vectors_gives_the_same_bits():
    names = ["probes/f32", "probes/f64", "probes/bf16", "mma/m16n8k16.row.col.f32.bf16.bf16.f32"]
    command = [sys.executable, "-c", ON_PLAIN_PROCESSOR, *names]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout
    recorded = json.loads(DIGESTS.read_text())
    assert json.loads(printed) == {name: recorded[name] for name in names}
