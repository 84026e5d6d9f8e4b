"""Plain JSON data: compact text, stable digests and fast comparison."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from hashlib import sha256
from itertools import compress, count
from operator import ne
from typing import Any, TypeAlias, TypeVar

Json: TypeAlias = dict[str, Any]
T = TypeVar("T")

_PRIME = 2**53 - 111  # digests stay exact in every JSON parser
_SHORT_PRIME = 2**32 - 5
_MULTIPLIER = 0x1B873593CC9E2D


def digest(text: str) -> int:
    """The same number in every process, unlike `hash`."""
    return int.from_bytes(sha256(text.encode("utf-8", "surrogatepass")).digest()[:8]) % _PRIME


def short_digest(text: str) -> int:
    """A digest of 32 bits, for values that are stored often and compared only in pairs."""
    return digest(text) % 2**32


def extend(key: int, next_digest: int) -> int:
    """The key of a sequence, from the key of all but its last item."""
    return (key * _MULTIPLIER + next_digest) % _PRIME


def fold(key: int, next_digest: int) -> int:
    """As `extend`, for keys of 32 bits."""
    return (key * _MULTIPLIER + next_digest) % _PRIME % _SHORT_PRIME


def _stand_in(value: object) -> str:
    return sha256(value).hexdigest() if isinstance(value, bytes | bytearray) else str(value)


compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_stand_in, check_circular=False).encode


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many leading items two sequences share."""
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


def shallow_copy(value: T) -> T:
    """As `copy.copy` for an object that has a `__dict__`, in a tenth of the time."""
    made = object.__new__(type(value))
    made.__dict__.update(value.__dict__)
    return made


def as_text(value: object) -> str:
    """Stand in for a value that JSON cannot hold."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
