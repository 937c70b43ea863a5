"""Keeps what the checker has worked out in its own process, for as long as all that it read stays the same."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from contract.dependencies import store
from contract.dependencies.log import DependencyLog
from contract.dependencies.states import States, digest_of, file_clock, installation
from contract.dependencies.tracking import loading

Value = TypeVar("Value")


def remembered(question: object, answer: Callable[[], Value]) -> Value:
    since, key = file_clock(), digest_of((question, installation()))
    if (kept := store.fetch(key)) and States().match(kept[0]):
        return kept[1]
    with tempfile.NamedTemporaryFile(prefix="kernelgate-") as file:
        log = DependencyLog(Path(file.name))
        with loading(log.file):
            value = answer()
        if log.read() and (states := log.as_they_were_read(log.states_read, States(), since)):
            store.keep(key, (states, value))
    return value
