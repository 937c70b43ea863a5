"""A contract's files, packed to travel to the workers."""

import functools
import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from contract.compile.cache import cache_folder
from contract.errors import NoVerdict, short_path
from contract.spec.files import files_of
from contract.spec.model import Contract
from contract.spec.paths import bundled_suite

MAX_STORED_BYTES = 256 << 20


@dataclass(frozen=True)
class Parcel:
    root: Path
    contract: Path
    files: dict[Path, bytes]
    folders: tuple[Path, ...]
    """These three are relative to `root`."""

    def unpack(self) -> Path:
        """Returns the new root. The same files get the same one, so that the compile cache serves every task."""
        name = hashlib.sha256(repr((sorted(self.files.items()), self.folders)).encode()).hexdigest()[:24]
        root = (cache_folder() or _private_folder()) / "projects" / name
        for folder in self.folders:
            (root / folder).mkdir(parents=True, exist_ok=True)
        for file, content in self.files.items():
            path = root / file
            if not path.exists() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=root, delete=False) as partial:
                    partial.write(content)
                Path(partial.name).replace(path)
        return root


@functools.cache
def _private_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="kernelgate-"))


def pack_contract(contract: Contract) -> Parcel:
    """Every set's files, since a worker reads the whole contract."""
    sets = contract.sets.values()
    kernels = [k for each in sets for k in (*each.kernels.values(), *(c.kernel for c in each.controls.values()))]
    paths = {contract.file, *(entry.file for entry in contract.equivalents), *(f for k in kernels for f in files_of(k))}
    if contract.file.parent != bundled_suite():
        paths = {path for path in paths if not path.is_relative_to(bundled_suite() / "references")}
    stored = {tensor.values.file for kernel in kernels for tensor in kernel.inputs.values() if tensor.values.file}
    # A large file of weights stays behind, and the workers must find it at its absolute path.
    for file in stored:
        if file.stat().st_size <= MAX_STORED_BYTES:
            paths.add(file)
        elif str(file) not in contract.file.read_text(errors="replace"):
            raise NoVerdict(
                f"{short_path(file)} is too large to send; name it by an absolute path that the workers share"
            )
    folders = {folder for kernel in kernels if kernel.source for folder in kernel.source.include_folders}
    root = Path(os.path.commonpath([*(path.parent for path in paths), *folders]))
    files = {path.relative_to(root): path.read_bytes() for path in paths}
    return Parcel(root, contract.file.relative_to(root), files, tuple(sorted(f.relative_to(root) for f in folders)))
