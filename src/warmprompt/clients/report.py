"""What an observer is told about each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..cache.causes import Cause
from ..profiles import Api
from ..usage import Usage

Mode = Literal["on", "shadow", "off"]


@dataclass(frozen=True, kw_only=True)
class CallReport:
    """One answered call, for `on_call`. It holds no prompt text. Costs are modelled, in base tokens."""

    conversation: str | None
    api: Api
    model: str
    mode: Mode
    usage: Usage | None  #: As the provider reported it.
    cause: Cause | None  #: Why the request that was sent missed the cache, if it did.
    as_written: float  #: What the application's own request costs.
    laid_out: float  #: What warmprompt's request costs.
