"""The keep-alives of a prepared request."""

from __future__ import annotations

from typing import NamedTuple

from ...plain import Json
from ..stages.finish import Prepared


class Ping(NamedTuple):
    """A keep-alive: send `request` at `due`, on the clock given to `prepare`, unless a real call comes first."""

    due: float
    request: Json


def pings_of(prepared: Prepared) -> list[Ping]:
    """Return the pings that the prediction planned."""
    request = prepared.request
    ping = request.wire.ping(prepared.body, request.profile)
    return [Ping(request.now + delay, ping) for delay in prepared.prediction.ping_delays] if ping else []
