"""A session as the bytes of one entry in a store."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import StateError
from ..plain import Json

ENTRY_VERSION = 1


class StoredSession(NamedTuple):
    """What workers share of one conversation id."""

    name: str
    calls: int
    spent: float
    dumps: dict[str, Json]  #: By API, the one that was used last at the end.


def encode(name: str, calls: int, spent: float, dumps: Mapping[str, str]) -> bytes:
    """Write an entry. The dumps are JSON text already."""
    fields = ",".join(map(json.dumps, (ENTRY_VERSION, name, calls, spent)))
    by_api = ",".join(f"{json.dumps(api)}:{dump}" for api, dump in dumps.items())
    return f"[{fields},{{{by_api}}}]".encode()


def decode(stored: bytes, expected_name: str) -> StoredSession:
    """Read an entry. It raises if that is damaged, of a newer format, or another conversation's."""
    version, *row = json.loads(stored)
    if version != ENTRY_VERSION:
        raise StateError(f"Its format is {version!r:.20}, and this release reads {ENTRY_VERSION}.")
    name, calls, spent, dumps = row
    if name != expected_name:
        raise StateError("It belongs to another conversation.")
    return StoredSession(name=name, calls=int(calls), spent=float(spent), dumps=dumps)
