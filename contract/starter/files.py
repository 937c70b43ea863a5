"""Creates a project's files: all of them or none, and never over one that exists."""

import contextlib
import json
import os
from pathlib import Path

from contract.errors import NoVerdict, short_path
from contract.spec.schema import json_schema

SCHEMA_FILE = "contract.schema.json"


def schema_text() -> str:
    return json.dumps(json_schema(), indent=2) + "\n"


def starter_files(folder: Path) -> dict[Path, str]:
    project = Path(__file__).with_name("project")
    names = ("contract.yaml", "kernel.cu", "reference.py")
    return {folder / name: (project / name).read_text(encoding="utf-8") for name in names}


def with_schema(files: dict[Path, str], folder: Path) -> dict[Path, str]:
    """Contracts in one folder share the schema, so one that is there already is kept."""
    return files if os.path.lexists(folder / SCHEMA_FILE) else files | {folder / SCHEMA_FILE: schema_text()}


def create_all(files: dict[Path, str], advice: str) -> None:
    if taken := [short_path(path) for path in files if os.path.lexists(path)]:
        raise NoVerdict(f"nothing was written, because init would overwrite {', '.join(taken)}; {advice}")
    try:
        with contextlib.ExitStack() as undo:
            for path, text in files.items():
                for folder in reversed(path.parents):
                    if not folder.is_dir():
                        folder.mkdir()
                        undo.callback(folder.rmdir)
                with path.open("x", encoding="utf-8", errors="surrogateescape") as stream:
                    undo.callback(path.unlink)
                    stream.write(text)
            undo.pop_all()
    except OSError as error:
        culprit = short_path(error.filename or path)
        raise NoVerdict(f"nothing was written, because {culprit} cannot be created: {error.strerror}") from None
