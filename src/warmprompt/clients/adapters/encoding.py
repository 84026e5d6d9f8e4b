"""A prepared request as bytes. Encoding only what is new wins back the time that preparing took."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from ...plain import Json

_OVERHEAD = 800  # bytes that a message takes in memory, beyond its text and its encoding
_HISTORIES = ("messages", "input", "contents")
_HEADS = ("system", "instructions", "systemInstruction", "tools")
#: Options are encoded as in both SDKs, so that what is no JSON is left to them. Prompts need a faster encoder.
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_bytes = msgspec.json.Encoder().encode
#: A message and its bytes, by its `id`. While the message is held here, no other object gets that id.
_Known = dict[int, tuple[object, bytes]]


class Encoder:
    """Remembers the bytes of messages that are warmprompt's own copies, which nothing edits.

    It holds the last request's messages, and earlier ones up to twice `capacity` bytes.
    """

    def __init__(self, capacity: int = 0) -> None:
        self._capacity, self._size = capacity, 0
        self._recent: _Known = {}
        self._older: _Known = {}

    def encode(self, body: Json, written: Json) -> bytes | None:
        """Encode the body that was made of `written`. None if it holds something that is not plain JSON."""
        pieces = []
        try:
            for key, value in body.items():
                pieces += [b",", _bytes(key), b":"]
                if key in _HISTORIES and isinstance(value, list):
                    pieces += [b"[", b",".join(self._messages(value, written.get(key))), b"]"]
                else:
                    pieces.append(_bytes(value) if key in _HEADS else _dumps(value).encode())
        except (TypeError, ValueError):
            return None
        return b"".join([b"{", *pieces[1:], b"}"])

    def _messages(self, messages: list[Any], written: object) -> list[bytes]:
        recent, older, encoded = self._recent, self._older, []
        editable = set(map(id, written)) if isinstance(written, list | tuple) else set()
        for message in messages:
            address = id(message)
            known = recent.get(address)
            if known is None:
                known = older.get(address) or (message, _bytes(message))
                if address not in editable:
                    recent[address] = known
                    self._size += 2 * len(known[1]) + _OVERHEAD
            encoded.append(known[1])
        if self._size > self._capacity:
            self._recent, self._older, self._size = {}, recent, 0
        return encoded
