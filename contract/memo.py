"""A cache of recent results, bounded in bytes."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Memo(Generic[Value]):
    def __init__(self, capacity: float, size_of: Callable[[Value], int]) -> None:
        self._capacity, self._size_of = capacity, size_of
        self._values: dict[Hashable, Value] = {}
        self._size = 0

    def get(self, key: Hashable) -> Value | None:
        if key in self._values:
            self._values[key] = self._values.pop(key)
        return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> Value:
        self._drop(key)
        self._values[key] = value
        self._size += self._size_of(value)
        while self._size > self._capacity:
            self._drop(next(iter(self._values)))
        return value

    def keep_only(self, keys: Iterable[Hashable]) -> None:
        for key in self._values.keys() - set(keys):
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        if key in self._values:
            self._size -= self._size_of(self._values.pop(key))
