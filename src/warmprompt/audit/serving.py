"""Puts logged requests to the simulator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from ..cache.simulate import Cache, Outcome, predicted_usage
from ..plain import common_length
from ..usage import Usage
from .differences import shared_ends
from .requests import AuditedRequest

FIRST_BYTE = 1.0  # seconds until a response begins, which no log records
_MOST_ENTRIES = 50_000


class Moment(NamedTuple):
    """When a request is sent, in seconds since the log's first."""

    now: float
    ready: float  #: When what the request writes can be read.


class Served(Struct):
    """What the simulated cache did with a request."""

    request: AuditedRequest
    outcome: Outcome
    #: Estimated tokens that a prefix cache also reads: the unchanged start of the first block that differs.
    partial: int = 0

    def usage(self, scale: float) -> Usage:
        """Return the outcome in tokens. `scale` corrects the estimates."""
        profile = self.request.profile
        usage = predicted_usage(self.request.chain, self.outcome, profile, scale)
        if not self.partial:
            return usage
        matched = min(usage.total, (self.outcome.hit_tokens or 0) + round(self.partial * scale))
        read = matched // profile.step * profile.step
        return Usage(read=read, written=0, uncached=usage.total - read, written_long=0)


class Server:
    """One provider-side cache for a whole log."""

    def __init__(self) -> None:
        self.cache = Cache()
        self._latest = 0.0  # the time of the latest request so far

    def serve(
        self,
        request: AuditedRequest,
        earlier: AuditedRequest | None,
        moment: Moment,
        *,
        scale: float = 1.0,
        marks: Mapping[int, str] | None = None,
    ) -> Served:
        """Read and write as the provider would. `marks` stand in for all of the request's own markers."""
        profile = request.profile
        partial = self._branch(earlier, request, scale) if earlier and profile.cache == "prefix" else 0
        if self._latest > moment.now + FIRST_BYTE:
            self._drop_future_entries(request, moment)
        self._latest = max(self._latest, moment.now)
        self.cache.trim(_MOST_ENTRIES)
        outcome = self.cache.serve(
            request.chain,
            marks_of(request) if marks is None else marks,
            profile,
            moment.now,
            automatic=bool(request.automatic) or profile.cache != "exact",
            ready=moment.ready,
            scale=scale,
        )
        if partial and earlier and outcome.hit + 1 != common_length(earlier.chain.keys, request.chain.keys):
            partial = 0
        return Served(request, outcome, partial)

    def _drop_future_entries(self, request: AuditedRequest, moment: Moment) -> None:
        """Forget what later requests wrote. In a log that is written on completion, they can stand first."""
        entries = self.cache.entries
        for key in entries.keys() & request.chain.keys:
            if entries[key].ready > moment.ready + FIRST_BYTE:
                del entries[key]

    def _branch(self, earlier: AuditedRequest, request: AuditedRequest, scale: float) -> int:
        """Store the blocks that both requests begin with, and return the tokens that they share of the next."""
        old, new = earlier.chain, request.chain
        at = common_length(old.keys, new.keys)
        if not 0 < at < min(len(old.keys), len(new.keys)) or self.cache.longest(new) >= at:
            return 0
        partial = 0
        if new.blocks[at].role != "settings":
            text = new.blocks[at].text
            partial = new.counter.text(text[: shared_ends(old.blocks[at].text, text)[0]])
        if (new.tokens(at - 1) + partial) * scale < request.profile.minimum:
            return 0
        self.cache.branch(old, new, at - 1)
        return partial


def marks_of(request: AuditedRequest) -> Mapping[int, str]:
    """Return where a request leaves entries: at its markers, and where the provider adds one."""
    chain, profile, last = request.chain, request.profile, len(request.chain.blocks) - 1
    if profile.cache in ("prefix", "units"):
        ends = [request.history_start - 1, last] if profile.cache == "prefix" else [last]
        return dict.fromkeys(ends, profile.lifetimes[0].name)
    if not request.automatic or (tail := chain.markable_up_to(last)) is None:
        return request.markers
    return {tail: request.automatic} | request.markers
