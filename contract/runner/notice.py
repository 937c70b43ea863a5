"""Which launch a worker is in, and since when. It is shared memory, because a message for each launch is slow."""

import mmap
import os
import tempfile
import time
from multiprocessing import reduction
from multiprocessing.connection import Connection

_HEAD, _SIZE = 16, 1 << 14


class LaunchNotice:
    """The worker posts, and its parent reads. The text can be trusted once the worker is stuck or gone."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SIZE)
        # When the last launch began or ended, in nanoseconds, and the length of its text: 0 once it has ended.
        self._head = memoryview(self._memory)[:_HEAD].cast("q")

    @classmethod
    def sent_over(cls, connection: Connection, pid: int) -> "LaunchNotice":
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_SIZE))
            file.flush()
            reduction.send_handle(connection, file.fileno(), pid)
            return cls(file.fileno())

    @classmethod
    def received_over(cls, connection: Connection) -> "LaunchNotice":
        descriptor = reduction.recv_handle(connection)
        try:
            return cls(descriptor)
        finally:
            os.close(descriptor)

    def post(self, launch: str | None, /, *, restarts_clock: bool = True) -> None:
        text = (launch or "").encode(errors="replace")[: _SIZE - _HEAD]
        # The time goes first, so that a new launch is never seen with an old time.
        if restarts_clock:
            self._head[0] = time.monotonic_ns()
        self._memory[_HEAD : _HEAD + len(text)] = text
        self._head[1] = len(text)

    def read(self) -> tuple[str | None, float]:
        """The launch, if one is running, and when that last changed, by `time.monotonic`."""
        text = self._memory[_HEAD : _HEAD + self._head[1]]
        return text.decode(errors="replace") or None, self._head[0] / 1e9
