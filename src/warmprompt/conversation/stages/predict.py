"""Stage 8: put the request to the model of the cache, for its cost, its miss and its keep-alives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...cache.blocks import Chain
from ...cache.causes import Cause, Comparison, miss_cause
from ...cache.lifetimes import ping_delays
from ...cache.simulate import Cache, Entry, Outcome, predicted_usage
from ...profiles import Lifetime, Profile
from ...usage import Usage
from ..setup import Setup
from ..state.state import State
from .edit import EditedHistory
from .mark import MarkerPlan
from .match import Match
from .parse import ParsedRequest
from .render import Rendered
from .update import Update

_MOST_ENTRIES = 32
_CHANGES: tuple[Cause, ...] = ("model_changed", "tools_changed", "settings_changed", "system_changed")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What the provider's cache should do with a request."""

    chain: Chain
    profile: Profile
    scale: float
    outcome: Outcome
    cause: Cause | None
    entries: dict[int, Entry]  #: The conversation's part of the cache afterwards.
    ping_delays: list[float]
    gone_at: float | None  #: When what it stores has surely expired.

    @cached_property
    def usage(self) -> Usage:
        """It takes counting every token, so it waits until it is asked for."""
        return predicted_usage(self.chain, self.outcome, self.profile, self.scale)


def predict(
    request: ParsedRequest,
    match: Match,
    update: Update,
    history: EditedHistory,
    rendered: Rendered,
    *,
    markers: MarkerPlan,
    setup: Setup,
    state: State,
) -> Prediction:
    """Serve the request from a copy of the conversation's cache entries."""
    cache, marks = Cache(dict(state.entries)), markers.marks
    outcome = _serve(request, match, history, rendered.chain, markers, cache)
    lifetime = request.profile.lifetime(marks[max(marks)] if marks else None)
    delays = _ping_delays(request, rendered.chain, markers, lifetime, cache) if setup.options.keepalive else []
    return Prediction(
        chain=rendered.chain,
        profile=request.profile,
        scale=state.scale,
        outcome=outcome,
        cause=_cause(request, match, update, history, outcome, has_branches=bool(state.branches)),
        entries=dict(list(cache.entries.items())[-_MOST_ENTRIES:]),
        ping_delays=delays,
        gone_at=request.now + max(delays, default=0) + lifetime.gone_after if lifetime.gone_after else None,
    )


def _serve(
    request: ParsedRequest, match: Match, history: EditedHistory, chain: Chain, markers: MarkerPlan, cache: Cache
) -> Outcome:
    profile, last = request.profile, len(chain.blocks) - 1
    lifetime = profile.lifetimes[0].name
    if not request.is_inline:
        head_end = next((at - 1 for at, block in enumerate(chain.blocks) if block.role in ("user", "assistant")), last)
        held = history.sent[-2].receipt.tokens if len(history.sent) > 1 and not match.expired else 0
        return Outcome(head_end if held else -1, held or None, {last: lifetime}, None)
    if profile.markers:
        return cache.serve(chain, markers.marks, profile, request.now)
    ends = [last]
    if profile.cache == "prefix":
        ends = [*markers.landmarks.zone_ends.values(), markers.landmarks.tail or last, last]
    return cache.serve(chain, dict.fromkeys(ends, lifetime), profile, request.now, automatic=True)


def _ping_delays(
    request: ParsedRequest, chain: Chain, markers: MarkerPlan, lifetime: Lifetime, cache: Cache
) -> list[float]:
    """Plan keep-alives, and count on their renewing the tail."""
    marks, profile = markers.marks, request.profile
    if not (marks and request.is_inline and request.wire.ping(dict(request.body), profile)):
        return []
    tail = max(marks)
    if (entry := cache.entries.get(chain.keys[tail])) is None:
        return []
    outliving = max((at for at in marks if profile.lifetime(marks[at]).seconds > lifetime.seconds), default=-1)
    delays = ping_delays(chain.tokens(), chain.tokens(tail) - chain.tokens(outliving), lifetime, profile)
    cache.entries[chain.keys[tail]] = entry._replace(expires=entry.expires + max(delays, default=0))
    return delays


def _cause(
    request: ParsedRequest,
    match: Match,
    update: Update,
    history: EditedHistory,
    outcome: Outcome,
    *,
    has_branches: bool,
) -> Cause | None:
    if match.branch is None:
        is_side_call = not update.tools.declared and all(message.role != "assistant" for message in request.messages)
        return "messages_changed" if has_branches and not is_side_call else None
    pairs = zip(_CHANGES, match.branch.digests, history.digests, strict=True)
    changed = next((cause for cause, before, now in pairs if before != now), None)
    edited = request.is_inline and match.shared_messages < min(len(match.branch.keys), request.reply_index - 1)
    lost_notes = not update.keeps_head and any(each.note for each in match.sent)
    only_newest_turn_dropped = changed is None and edited and _differs_in_newest_turn(match)
    if changed is None and (edited or lost_notes or history.removed_thinking):
        changed = "messages_changed"
    comparison = Comparison(
        cache=request.profile.cache,
        changed=changed,
        only_newest_turn_dropped=only_newest_turn_dropped and not (lost_notes or history.removed_thinking),
        expired=match.expired,
        served=outcome.cause,
    )
    return miss_cause(comparison)


def _differs_in_newest_turn(match: Match) -> bool:
    """Whether the branch's last message is all that the request leaves out."""
    return match.branch is not None and match.shared_messages == len(match.branch.keys) - 1
