"""The file in which all processes of a run note what they read, and on whose behalf."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from contract.dependencies.states import Dependency, Kind, States, was_written_since

EVERYONE = ""
LOADING = "/"
"""The owner of what is read to load the contract. Any other is a kernel's label, a file's path or a package's name."""


class LogWriter:
    """Each line is written at once, so that it outlives a crash."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def add(self, owners: Iterable[str], dependency: Dependency, state: str | None) -> None:
        """The state is the one in which it was read, if that is known."""
        line = (json.dumps([list(owners), *dependency, state]) + "\n").encode()
        with contextlib.suppress(OSError):
            descriptor = os.open(self.file, os.O_WRONLY | os.O_APPEND)
            try:
                if os.write(descriptor, line) == len(line):
                    return
            finally:
                os.close(descriptor)
        with contextlib.suppress(OSError):
            self.file.unlink()  # a log with a gap must not pass for a whole one


class DependencyLog:
    def __init__(self, file: Path) -> None:
        self.file, self._offset = file, 0
        self.by_owner: dict[str, set[Dependency]] = defaultdict(set)
        self.states_read: dict[Dependency, set[str]] = defaultdict(set)

    def read(self) -> bool:
        """Takes in the new lines. False if any may be missing."""
        try:
            with self.file.open("rb") as stream:
                stream.seek(self._offset)
                whole_lines = stream.read().rpartition(b"\n")[0]
            for line in whole_lines.splitlines():
                owners, kind, subject, state = json.loads(line)
                dependency = Dependency(Kind(kind), subject)
                self.states_read[dependency].update([] if state is None else [state])
                for owner in owners:
                    self.by_owner[owner].add(dependency)
                self._offset += len(line) + 1
        except (OSError, ValueError):
            return False
        return True

    def reached_from(self, owners: Iterable[str]) -> set[Dependency]:
        """What they read, what the Python files and packages among that read, and so on."""
        found: set[Dependency] = set()
        waiting = list(owners)
        while waiting:
            new = self.by_owner.get(waiting.pop(), set()) - found
            found |= new
            waiting += [each.subject for each in new if each.kind in (Kind.FILE, Kind.PACKAGE)]
        return found

    def as_they_were_read(
        self, dependencies: Iterable[Dependency], states: States, since: int
    ) -> dict[Dependency, str] | None:
        """Their states. None if one has changed since the work began, as that may have seen either content."""
        found = {each: states[each] for each in dependencies}
        for each, state in found.items():
            if each.kind is Kind.UNSEEN or self.states_read.get(each, set()) - {state}:
                return None
            if each.kind is Kind.FILE and was_written_since(each.subject, since):
                return None
        return found
