"""Finds what a file needs in order to build: folders to include, other sources, and PyTorch."""

from collections.abc import Iterator
from pathlib import Path

from contract.compile.declarations import SourceIndex, read_file
from contract.compile.std_headers import STD_HEADERS
from contract.spec.sources import Source, read_source

# The compiler finds what is in their `include` by itself.
_SYSTEM_FOLDERS = {Path("/"), Path("/usr"), Path("/usr/local")}


def read_with_includes(file: Path, folders: tuple[Path, ...] = ()) -> Source:
    """Adds a folder for each header that is not found, until no header that it can find is missing."""
    while True:
        source = read_source(file, folders)
        if (folder := next(_folders_of_missing_headers(source), None)) is None:
            return source
        folders += (folder,)


def _folders_of_missing_headers(source: Source) -> Iterator[Path]:
    for file, text in source.files.items():
        searched = [file.parent, source.main.parent, *source.include_folders]
        for name in read_file(text)[0].includes():
            if name not in STD_HEADERS and not any((folder / name).is_file() for folder in searched):
                candidates = (folder for parent in _parents(file) for folder in (parent, parent / "include"))
                yield from (folder for folder in candidates if (folder / name).is_file())


def _parents(file: Path) -> Iterator[Path]:
    """Up to the top of its repository."""
    for folder in file.parents:
        if folder in _SYSTEM_FOLDERS:
            return
        yield folder
        if (folder / ".git").exists():
            return


def with_siblings(source: Source) -> list[Source]:
    """A C++ file cannot launch with `<<<`, so it needs the .cu files beside it that define what it only declares."""
    sources = [source]
    siblings = sorted(source.main.parent.glob("*.cu")) if source.main.suffix in (".cpp", ".cc") else []
    defines = {file: _external_functions(file) for file in siblings if file.is_file()}
    while defines:
        program = program_of(sources)
        used = set().union(*(each.words for each in program.declarations if each.is_function))
        undefined = {
            name for name in used & program.named.keys() if not any(f.is_function for f in program.named[name])
        }
        if not (needed := [file for file, names in defines.items() if names & undefined]):
            break
        for file in needed:
            sources.append(read_with_includes(file, sources[-1].include_folders))
            del defines[file]
    return sources


def _external_functions(file: Path) -> set[str]:
    _, declarations = read_file(file.read_text(encoding="utf-8-sig", errors="replace"))
    functions = (each for each in declarations if each.is_function and not each.is_member)
    return {each.names[0] for each in functions if "static" not in each.head_words}


def program_of(sources: list[Source]) -> SourceIndex:
    return SourceIndex({file: text for source in sources for file, text in source.files.items()})


def includes_torch(program: SourceIndex) -> bool:
    return any(name.startswith(("torch/", "ATen/", "c10/")) for t in program.tokens.values() for name in t.includes())
