"""A cache of recent results, bounded in bytes."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Memo(Generic[Value]):
    def __init__(self, capacity: float, size_of: Callable[[Value], int]) -> None:
        self._capacity, self._size_of = capacity, size_of
        self._values: dict[Hashable, Value] = {}
        self._size = 0

    def get(self, key: Hashable) -> Value | None:
        if (value := self._values.pop(key, None)) is not None:
            self._values[key] = value
        return value

    def put(self, key: Hashable, value: Value) -> Value:
        self._drop(key)
        self._values[key] = value
        self._size += self._size_of(value)
        while self._size > self._capacity:
            self._drop(next(iter(self._values)))
        return value

    def keep_if(self, is_wanted: Callable[[Any], bool]) -> None:
        for key in [key for key in self._values if not is_wanted(key)]:
            self._drop(key)

    def clear(self) -> None:
        self.keep_if(lambda key: False)

    def _drop(self, key: Hashable) -> None:
        if key in self._values:
            self._size -= self._size_of(self._values.pop(key))
