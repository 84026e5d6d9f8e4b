"""A bounded memory of recent results, in which a look-up costs no more than in a dict."""

from __future__ import annotations

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Holds two generations. When the newer is full the older is dropped, but for what has been used since.

    An LRU cache in Python takes a tenth of the audit of a tiny request.
    """

    def __init__(self, capacity: int) -> None:
        self._half, self._size = capacity // 2, 0
        self._newer: dict[Key, Value] = {}
        self._older: dict[Key, Value] = {}
        #: Returns a value of the newer generation, or None. After a None, try `take_older` and then `add`.
        self.get = self._newer.get

    def take_older(self, key: Key) -> Value | None:
        return self._older.pop(key, None)

    def add(self, key: Key, value: Value, size: int = 1) -> None:
        if key in self._newer:
            size = 0
        if self._size + size > self._half:
            self._older, self._size = self._newer.copy(), 0
            self._newer.clear()
        self._newer[key] = value
        self._size += size
