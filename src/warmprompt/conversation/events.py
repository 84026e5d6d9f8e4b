"""Things that happened to a request and that its sender should know of."""

from __future__ import annotations

import logging
from typing import Literal, NamedTuple

logger = logging.getLogger("warmprompt")


class Event(NamedTuple):
    kind: Literal["error", "drift", "budget", "delayed", "rebuild", "thinking", "violation", "tools", "ttl", "uncached"]
    message: str
    section: str | None = None
