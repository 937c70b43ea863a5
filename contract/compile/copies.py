"""A private copy of a source's files, so that a compiler reads a control's edits, and no text that the key lacks."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contract.spec.sources import Source


@dataclass(frozen=True)
class PrivateCopy:
    root: Path
    source: Source

    def path(self, original: Path) -> Path:
        return Path(self.root, *original.parts[1:])

    def text(self, file: Path) -> str:
        """Errors and line information name the original."""
        escaped = str(file).replace("\\", "\\\\").replace('"', '\\"')
        return f'#line 1 "{escaped}"\n{self.source.files[file]}\n'

    @property
    def folders(self) -> list[Path]:
        return [self.path(folder) for folder in (*self.source.include_folders, self.source.main.parent)]

    @property
    def flags(self) -> list[str]:
        pre_includes = [f"--pre-include={self.path(file)}" for file in self.source.pre_includes]
        return [*self.source.flags, *(f"-I{folder}" for folder in self.folders), *pre_includes]

    def with_original_paths(self, text: str) -> str:
        return text.replace(str(self.root), "")


@contextlib.contextmanager
def private_copy(source: Source) -> Iterator[PrivateCopy]:
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as root:
        copy = PrivateCopy(Path(root), source)
        for folder in [*copy.folders, *(copy.path(file).parent for file in source.files)]:
            folder.mkdir(parents=True, exist_ok=True)
        for file in source.files:
            copy.path(file).write_text(copy.text(file), encoding="utf-8")
        yield copy
