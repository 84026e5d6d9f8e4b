"""Which errors of a provider may be of our making."""

from __future__ import annotations

import re
from typing import Literal

from ..plain import Json, compact

Fault = Literal["thinking", "length", "field"]

#: The statuses that blame a request's content, as opposed to its credential or its rate.
CONTENT_STATUSES = (400, 413, 422)
_THINKING = re.compile(r"thinking|signature", re.IGNORECASE)
_MISMATCH = re.compile(r"prefix|signature|bound|binding|mismatch|not match|modified|changed|differ", re.IGNORECASE)
_TOO_LONG = re.compile(r"too (long|large)|context.(length|window|limit)|maximum.{0,40}tokens", re.IGNORECASE)
_OUR_FIELDS = re.compile(r"cache_control|cachePoint|prompt_cache_\w+")


def fault_in(error: bytes, written: Json) -> Fault | None:
    """Say what an error's text blames: mismatched thinking, the length, or a field that the caller did not send."""
    text = error.decode("utf-8", "replace")
    if _THINKING.search(text) and _MISMATCH.search(text):
        return "thinking"
    if _TOO_LONG.search(text):
        return "length"
    named = set(_OUR_FIELDS.findall(text))
    return "field" if named and named.isdisjoint(_OUR_FIELDS.findall(compact(written))) else None
