"""Finds the kernels of a file and the host functions that launch them, and chooses the one to draft for."""

import re
from collections.abc import Iterable
from pathlib import Path

from contract.compile.declarations import Declaration, SourceIndex
from contract.errors import NoVerdict, short_path, unknown

_LAUNCH = re.compile(r"<<<|(cuda|cu|hip)(Launch(Cooperative)?Kernel\w*|GraphLaunch)")


class Functions:
    """What a file offers to a contract. `program` also holds its headers, and the files that it needs to link."""

    def __init__(self, file: Path, program: SourceIndex) -> None:
        self._file, self._program = file, program
        types = {name for each in program.declarations if each.is_type for name in each.names}
        defined = [
            each
            for each in program.declarations
            if each.is_function and not each.is_member and types.isdisjoint(each.scope[-1:])
        ]
        self._all_kernels = [each for each in defined if program.is_kernel(each)]
        # A macro's name with a body, such as PYBIND11_MODULE or TEST, cannot be called.
        self._all_hosts = [
            each
            for each in defined
            if not program.is_for_device(each) and not each.bindings and not _is_uncallable(each.names[0])
        ]
        own = program.outermost[file]
        bound = {word for each in own for binding in each.bindings for word in binding.words}
        self.kernels = [each for each in self._all_kernels if program.file_of[each] == file] or self._all_kernels
        self.hosts = [each for each in self._all_hosts if program.file_of[each] == file or each.names[0] in bound]
        reached = {each: program.reach(each.words, self._is_host_code) for each in self.hosts}
        launching = [each for each, (_, words) in reached.items() if self._launches(words)]
        # Overloads that forward to each other, and recursion, do not count as a call by another.
        called = {f for f in launching for other in launching if f in reached[other][0] and other not in reached[f][0]}
        self.launchers = [each for each in launching if each not in called or each.names[0] in bound]
        """Those that no other launcher calls, and those that Python can call."""

    def _is_host_code(self, each: Declaration) -> bool:
        return not self._program.is_for_device(each) and not each.bindings

    def _launches(self, words: set[str]) -> bool:
        """A launch may also be left to a function whose header was not found."""
        if any(map(_LAUNCH.fullmatch, words)):
            return True
        names_a_kernel = any(each.names[0] in words for each in self._all_kernels)
        return names_a_kernel and any("launch" in word.lower() and word.isidentifier() for word in words)

    def choose(self, entry: str | None, call: str | None) -> Declaration:
        file = short_path(self._file)
        if call:
            return self._named("host function", call, [*self.launchers, *self.hosts, *self._all_hosts])
        if not entry and self.launchers:
            if len(names := _names(self.launchers)) > 1:
                advice = "choose one with --call NAME, or a kernel with --entry NAME"
                raise NoVerdict(f"{file} has {len(names)} host functions that launch kernels; {advice}{self.listing()}")
            return self.launchers[-1]
        if not self.kernels:
            others = f". Name a host function with --call NAME{self.listing()}" if self.hosts else ""
            raise NoVerdict(f"{file} defines no __global__ function; one that a macro makes is not seen{others}")
        return self._named("entry", entry, self._all_kernels if entry else self.kernels)

    def _named(self, kind: str, written: str | None, functions: list[Declaration]) -> Declaration:
        names, file = _names(functions), short_path(self._file)
        if written:
            wanted = written.partition("<")[0].strip().removeprefix("::")
            matching = [wanted] if wanted in names else [name for name in names if name.endswith(f"::{wanted}")]
            if not matching:
                raise NoVerdict(f"in {file}: {unknown(kind, wanted, names)}")
            names = matching
        if len(names) > 1:
            kinds, option = ("entries", "--entry") if kind == "entry" else (f"{kind}s of that name", "--call")
            raise NoVerdict(f"{file} has {len(names)} {kinds}; choose with {option} from {', '.join(names)}")
        return next(each for each in functions if each.full_name == names[0])

    def listing(self, without: str = "") -> str:
        """A line for each kind, each after a line break."""
        launchers = _names(self.launchers)
        groups = {
            "launchers": launchers,
            "other host functions": [name for name in _names(self.hosts) if name not in launchers],
            "kernels": _names(self.kernels),
        }
        shown = {label: ", ".join(name for name in names if name != without) for label, names in groups.items()}
        return "".join(f"\n  {label}: {names}" for label, names in shown.items() if names)


def _is_uncallable(name: str) -> bool:
    return name in ("main", "operator") or name.isupper()


def _names(functions: Iterable[Declaration]) -> list[str]:
    return list(dict.fromkeys(each.full_name for each in functions))
