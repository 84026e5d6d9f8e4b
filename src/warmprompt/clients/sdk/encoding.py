"""A prepared request as bytes. Encoding only what is new wins back the time that preparing took."""

from __future__ import annotations

import json
from itertools import compress, count
from operator import is_not
from typing import Any

from ...plain import Json

_LISTS = ("system", "messages", "input")
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode  # as in both SDKs


class Encoder:
    """Remembers the last request's messages. They are the conversation's own copies, which nothing edits."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[list[Any], list[bytes]]] = {}

    def encode(self, body: Json) -> bytes | None:
        """None if the body holds something that only the SDK can encode, or that it should refuse."""
        pieces = []
        try:
            for key, value in body.items():
                pieces += [b",", _bytes(key), b":"]
                is_known = key in _LISTS and isinstance(value, list)
                pieces += [b"[", b",".join(self._items(key, value)), b"]"] if is_known else [_bytes(value)]
        except (TypeError, ValueError):
            return None
        return b"".join([b"{", *pieces[1:], b"}"])

    def _items(self, key: str, items: list[Any]) -> list[bytes]:
        known, encoded = self._last.get(key, ([], []))
        encoded = encoded[: len(items)]
        for index in compress(count(), map(is_not, known, items)):
            if not (_is_head(key, items[index]) and known[index] == items[index]):
                encoded[index] = _bytes(items[index])
        encoded += map(_bytes, items[len(encoded) :])
        self._last[key] = list(items), encoded
        return encoded


def _is_head(key: str, item: Json) -> bool:
    """The head is made anew for each request, so it is known by its value."""
    return key == "system" or item.get("role") in ("system", "developer")


def _bytes(value: object) -> bytes:
    return _dumps(value).encode()
