"""Times the emulator alone, on a GEMV, a tensor-core GEMM and a norm."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from figures import ROOT, Figure, speed_up

from contract.compile.nvrtc import compile_text

FOLDER = ROOT / "benchmarks" / "emulated"
GOAL = 4


def three_kernels(against: Path | None) -> Iterator[Figure]:
    with tempfile.NamedTemporaryFile("w") as ptx:
        ptx.write(compile_text((FOLDER / "kernels.cu").read_text(), (), "sm_90").ptx)
        ptx.flush()
        now, before = _times(ROOT, ptx.name), _times(against, ptx.name) if against else {}
    for entry, (seconds, digest) in now.items():
        earlier, earlier_digest = before.get(entry, (None, digest))
        if digest != earlier_digest:
            raise SystemExit(f"The two emulators give other bytes for {entry}.")
        yield speed_up(f"the emulator on {entry}", 1000 * seconds, earlier and 1000 * earlier, " ms", GOAL)


def _times(checkout: Path, ptx: str) -> dict[str, tuple[float, str]]:
    package = "contract.emulator" if (checkout / "contract" / "emulator").is_dir() else "contract.backends.emulator"
    command = [sys.executable, FOLDER / "time_launches.py", package, ptx]
    return dict(json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})))
