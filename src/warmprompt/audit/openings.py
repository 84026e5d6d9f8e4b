"""Sets aside first requests that are too short to be cached, until a later request may continue one.

Such a request can neither read nor write, so it matters only as a parent. A log of one-off calls has no other kind,
and is audited several times faster for never laying them out.
"""

from __future__ import annotations

import marshal
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ..profiles import Profile
from .requests import ParsedEntry
from .results import Row
from .serving import Moment

_MOST_WAITING = 5000
_MOST_BYTES = 20_000


class Opening(NamedTuple):
    row: Row
    parsed: ParsedEntry
    moment: Moment


class ShortOpenings:
    """The requests that are set aside, oldest first."""

    def __init__(self) -> None:
        self.has_forgotten = False
        self._waiting: deque[Opening] = deque(maxlen=_MOST_WAITING)
        self._seen: OrderedDict[int, None] = OrderedDict()  # the messages of recent first requests, short or not

    def can_wait(self, parsed: ParsedEntry, profile: Profile) -> bool:
        """Return whether a request is a short first one, and repeats no other. Call this once for every request."""
        parts, usage = parsed.parts, parsed.usage
        if len(parts.messages) != 1 or parts.continues:
            return False
        message = marshal.dumps(parts.messages, 2)
        key = hash(message)
        if key in self._seen:
            return False
        self._seen[key] = None
        if len(self._seen) > 2 * _MOST_WAITING:
            self._seen.popitem(last=False)
        is_small = len(message) <= _MOST_BYTES  # a picture is few tokens, but much to keep
        return is_small and usage is not None and usage.read == 0 and usage.total < profile.minimum

    def add(self, opening: Opening) -> None:
        if len(self._waiting) == _MOST_WAITING:
            self.has_forgotten = True
        self._waiting.append(opening)

    def take(self) -> Iterator[Opening]:
        """Yield and forget all that wait."""
        while self._waiting:
            yield self._waiting.popleft()
