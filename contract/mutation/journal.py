"""The fates decided so far, on disk, so that an interrupted run goes on where it stopped."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from contract.compile import nvcc, nvrtc
from contract.compile.cache import cache_folder
from contract.mutation.trial import Fate
from contract.spec.files import files_of
from contract.spec.model import Kernel
from contract.spec.paths import PACKAGE


class Journal:
    def __init__(self, kernels: Iterable[Kernel], settings: object) -> None:
        """It belongs to these exact kernels, settings and checker: after any change the run starts afresh."""
        digest = hashlib.sha256(repr((settings, nvrtc.identity(), nvcc.is_installed() and nvcc.identity())).encode())
        for kernel in kernels:
            digest.update(repr(dataclasses.replace(kernel, where=None, same_as=None, identity=None)).encode())  # type: ignore[arg-type]
            digest.update(repr((kernel.same_as and kernel.same_as.name, sorted(files_of(kernel).items()))).encode())
        for file in sorted(PACKAGE.rglob("*.py")):
            digest.update(file.read_bytes())
        folder = cache_folder()
        self._file: Path | None = folder and folder / f"{digest.hexdigest()}.journal"
        self.fates: dict[str, Fate] = {}
        if self._file and self._file.exists():
            for line in self._file.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # the line that was being written
                    name, fate = json.loads(line)
                    self.fates[name] = Fate(**fate)

    def add(self, name: str, fate: Fate) -> None:
        self.fates[name] = fate
        if self._file:
            with contextlib.suppress(OSError), self._file.open("a") as stream:
                stream.write("\n" + json.dumps([name, dataclasses.asdict(fate)]))

    def discard(self) -> None:
        if self._file:
            self._file.unlink(missing_ok=True)
