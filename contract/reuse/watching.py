"""Runs a command again whenever something that it has read changes.

Each run is a process of its own, so that nothing which it has imported or cached outlives an edit.
"""

import contextlib
import itertools
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import watchfiles

from contract.dependencies.caches import cached_paths
from contract.dependencies.log import LOADING, DependencyLog
from contract.dependencies.states import Dependency, Kind, is_installed, state_of
from contract.errors import path_from

TICK_MS = 100
TICKS_BETWEEN_LOOKS = 10
"""A network or container mount may send no events."""
PATIENCE_SECONDS = 10
MOST_REPEATS = 2


def watch(command: Sequence[str], contract: Path, say: Callable[[str], None]) -> NoReturn:
    """The command gets the path of its log as its last argument."""
    working_folder, own_changes = Path.cwd(), _OwnChanges()

    def name(dependency: Dependency) -> str:
        return path_from(str(working_folder), dependency.subject)  # `short_path` fails once the folder is deleted

    def on_end(changes: set[Dependency]) -> Dependency | None:
        if doubtful := own_changes.doubtful(changes):
            return min(doubtful)
        if files := sorted({name(each) for each in changes if each.kind is Kind.FILE}):
            say(f"\nEach run changes {', '.join(files)}, so a save of that during a run is not noticed.")
        say("\nWatching for changes. Ctrl-C ends it.")
        return None

    while True:
        with contextlib.suppress(OSError):
            os.chdir(working_folder)  # it may have been deleted, and made again
        with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
            log = Path(folder, "log")
            log.touch()
            with _running([*command, str(log)]) as process:
                changed = _next_change(process, _Watched(DependencyLog(log), contract), on_end)
        say(f"\n{name(changed)} has changed")


@contextlib.contextmanager
def _running(command: Sequence[str]) -> Iterator[subprocess.Popen]:
    # In a group of its own, so that Ctrl-C reaches only the watcher.
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


class _OwnChanges:
    """Tells what a run has changed from what was saved meanwhile: only a run does it again the next time."""

    def __init__(self) -> None:
        self._last: set[Dependency] = set()
        self._repeats = 0

    def doubtful(self, changes: set[Dependency]) -> set[Dependency]:
        """Those that call for another run. A run may also give its files new names each time."""
        new = changes - self._last if self._repeats < MOST_REPEATS else set()
        self._last, self._repeats = changes, self._repeats + 1 if new else 0
        return new


class _Watched:
    def __init__(self, log: DependencyLog, contract: Path) -> None:
        self._log, self._caches = log, cached_paths(contract)
        first = Dependency(Kind.FILE, str(contract))
        self._states = {first: {state_of(first)}}
        """Those in which the run has read each. Two mean that it changed meanwhile."""
        self.folders = {contract.parent}

    def update(self) -> None:
        self._log.read()
        for each, states in self._log.states_read.items():
            if each not in self._states and states and self._is_users(each):
                self._states[each] = states
                self.folders.add(Path(each.subject) if each.kind is Kind.LISTING else Path(each.subject).parent)

    def take_what_may_be_the_runs_own_changes(self) -> set[Dependency]:
        now = {each: {state_of(each)} for each in self._states if self._may_be_the_runs_own(each)}
        changes = {each for each, states in now.items() if states != self._states[each]}
        self._states |= now
        return changes

    def changed(self, *, is_running: bool) -> Dependency | None:
        changed = [each for each, states in self._states.items() if states != {state_of(each)}]
        self.update()  # a write is logged before it is made
        return next((each for each in changed if not (is_running and self._may_be_the_runs_own(each))), None)

    def _is_users(self, dependency: Dependency) -> bool:
        kind, subject = dependency
        is_a_path = kind in (Kind.FILE, Kind.PATH, Kind.TIMES, Kind.LISTING, Kind.MODULE)
        return is_a_path and not is_installed(subject) and not self._caches.match(subject)

    def _may_be_the_runs_own(self, dependency: Dependency) -> bool:
        """Watching what a launcher builds or writes would start one run after another."""
        kind, subject = dependency
        is_read_by_a_worker = dependency not in self._log.by_owner[LOADING]
        if kind is not Kind.FILE:
            return kind is Kind.LISTING or (kind in (Kind.PATH, Kind.TIMES) and is_read_by_a_worker)
        if subject.endswith(".so") or Dependency(Kind.WRITTEN, subject) in self._log.states_read:
            return True
        is_data = is_read_by_a_worker and not subject.endswith(".py")
        return is_data and any(each.kind is Kind.UNSEEN for each in self._log.states_read)


def _next_change(
    process: subprocess.Popen, watched: _Watched, on_end: Callable[[set[Dependency]], Dependency | None]
) -> Dependency:
    is_running = True
    for tick, has_events in enumerate(_ticks(watched.folders)):
        has_just_ended = is_running and process.poll() is not None
        watched.update()
        if has_just_ended:
            is_running, changes = False, watched.take_what_may_be_the_runs_own_changes()
        is_due = has_events or has_just_ended or tick % TICKS_BETWEEN_LOOKS == 0
        if is_due and (changed := watched.changed(is_running=is_running)):
            return changed
        if has_just_ended and (changed := on_end(changes)):
            return changed
    raise KeyboardInterrupt


def _ticks(folders: set[Path]) -> Iterator[bool]:
    """Whether anything has happened in the folders, to which more may be added. Folders see a save by rename too."""
    must_poll = None
    while True:
        count, existing = len(folders), [folder for folder in folders if folder.is_dir()] or [Path("/")]
        events = watchfiles.watch(
            *existing,
            watch_filter=None,
            recursive=False,
            rust_timeout=TICK_MS,
            yield_on_timeout=True,
            force_polling=must_poll,
            ignore_permission_denied=True,
        )
        try:
            yield from map(bool, itertools.takewhile(lambda _, count=count: len(folders) == count, events))  # type: ignore[misc]
        except FileNotFoundError:
            pass
        except (OSError, RuntimeError):  # the system has no more watches to give
            if must_poll:
                raise
            must_poll = True
        yield True
