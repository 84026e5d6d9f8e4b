"""Stage 9: put the request to the model of the cache, for its cost, its miss and its keep-alives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...cache.blocks import Chain
from ...cache.causes import Cause, Comparison, miss_cause
from ...cache.simulate import Cache, Entry, Outcome, predicted_usage, stored_without_markers
from ...profiles import Profile
from ...usage import Usage
from ..state.branches import Digests
from ..state.state import State
from .edit import EditedHistory
from .mark import MarkerPlan
from .match.result import Match
from .observe import Observation
from .parse import ParsedRequest
from .render import Rendered


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What the provider's cache should do with a request."""

    chain: Chain
    profile: Profile
    scale: float
    outcome: Outcome
    cause: Cause | None
    entries: dict[int, Entry]  #: Those that it reads, renews or writes.
    stored: tuple[int, int] | None  #: The position and key of the longest prefix that it leaves in the cache.
    ping_delays: list[float]
    gone_at: float | None  #: When that has surely expired.

    @cached_property
    def usage(self) -> Usage:
        """It takes counting every token, so it waits until it is asked for."""
        return predicted_usage(self.chain, self.outcome, self.profile, self.scale)


def predict(
    request: ParsedRequest,
    match: Match,
    observed: Observation,
    history: EditedHistory,
    rendered: Rendered,
    *,
    markers: MarkerPlan,
    state: State,
) -> Prediction:
    """Serve the request from a copy of the entries that are known."""
    cache, chain, profile = Cache(dict(markers.entries)), rendered.chain, request.profile
    marks = _storing(request, rendered, markers)
    if request.is_inline:
        outcome = cache.serve(chain, marks, profile, request.now, automatic=markers.automatic or not profile.markers)
    else:
        outcome = _from_server(request, match, history, chain)
    touched = [at for at in dict.fromkeys([outcome.hit, *sorted(marks)]) if at >= 0 and chain.keys[at] in cache.entries]
    entries = {chain.keys[at]: cache.entries[chain.keys[at]] for at in touched}
    longest = min(max(touched), rendered.last_lasting_block) if touched else None
    lifetime = profile.lifetime(marks[max(marks)] if marks else None)
    delays = []
    if (
        markers.storage
        and markers.storage.lifetime == lifetime
        and longest in rendered.row.messages
        and request.is_inline
    ):
        delays = markers.storage.ping_delays
    if delays:  # count on their renewing it
        key = chain.keys[max(touched)]
        entries[key] = entries[key]._replace(expires=entries[key].expires + delays[-1])
    return Prediction(
        chain=chain,
        profile=profile,
        scale=state.scale,
        outcome=outcome,
        cause=_cause(request, match, observed, history, rendered, outcome, state),
        entries=entries,
        stored=None if longest is None else (longest, chain.keys[longest]),
        ping_delays=delays,
        gone_at=request.now + max(delays, default=0) + lifetime.gone_after if lifetime.gone_after else None,
    )


def _storing(request: ParsedRequest, rendered: Rendered, markers: MarkerPlan) -> dict[int, str]:
    """Where the provider stores: at our markers, and where it chooses to."""
    profile = request.profile
    if not profile.markers:
        return stored_without_markers(rendered.row.system, rendered.chain, profile)
    if markers.automatic or (request.parts.keeps_implicit and profile.cache == "exact"):
        return {rendered.last_lasting_block: profile.lifetimes[0].name, **markers.marks}
    return dict(markers.marks)


def _from_server(request: ParsedRequest, match: Match, history: EditedHistory, chain: Chain) -> Outcome:
    last = len(chain.blocks) - 1
    head_end = next((at - 1 for at, block in enumerate(chain.blocks) if block.role in ("user", "assistant")), last)
    is_warm = len(history.sent) > 1 and not match.expired and match.branch and match.branch.digests == history.digests
    held = history.sent[-2].receipt.tokens if is_warm else 0
    return Outcome(head_end if held else -1, held or None, {last: request.profile.lifetimes[0].name}, None)


def _cause(
    request: ParsedRequest,
    match: Match,
    observed: Observation,
    history: EditedHistory,
    rendered: Rendered,
    outcome: Outcome,
    state: State,
) -> Cause | None:
    """A change is a miss if it makes the longest prefix that the earlier request stored unreadable."""
    earlier, keys, row = observed.earlier, rendered.chain.keys, rendered.row
    branch = match.branch or (state.branches[-1] if state.branches else None)
    is_first_call = not request.turn_start and not (match.branch and observed.earlier)
    if (branch is None and earlier is None) or (is_first_call and not match.branch):
        return None
    changed: Cause | None = None
    if branch:
        changed = _first_change(branch.digests, history.digests)
    elif earlier and earlier.head_digest != history.head.head.digest:
        changed = "system_changed"
    elif earlier and earlier.setting != observed.trace.setting:
        changed = "tools_changed" if row.tools else "settings_changed"
    if changed is None and request.is_inline and observed.trace.edit and (observed.is_follow_up or earlier is None):
        stored = earlier.stored if earlier else None
        is_lost = stored is not None and keys[stored[0] : stored[0] + 1] != [stored[1]] and stored[0] < len(keys)
        has_shrunk = stored is not None and stored[0] >= len(keys) and observed.trace.shared < request.reply_index - 1
        if is_lost or has_shrunk or history.spoils_cache:
            changed = "messages_changed"
    elif changed is None and request.is_inline and earlier is None and not match.branch:
        changed = "messages_changed"
    edit = observed.trace.edit
    comparison = Comparison(
        cache=request.profile.cache,
        changed=changed,
        only_newest_turn_dropped=changed == "messages_changed"
        and edit is not None
        and (edit.kind == "blocks" or edit == ("turns", 0)),
        expired=match.expired or (changed is not None and _has_expired(observed, state, request.now)),
        served=outcome.cause if outcome.cause != "no_breakpoint" else None,
    )
    return miss_cause(comparison)


def _first_change(before: Digests, now: Digests) -> Cause | None:
    """Name the first part that differs, in the order in which a provider reads them."""
    has_new_settings = before.settings != now.settings
    changes: list[tuple[Cause, bool]] = [
        ("model_changed", before.model != now.model),
        ("settings_changed", has_new_settings and before.before_tools != now.before_tools),
        ("tools_changed", before.tools != now.tools),
        ("settings_changed", has_new_settings and before.before_system != now.before_system),
        ("system_changed", before.system != now.system),
        ("settings_changed", has_new_settings),
    ]
    return next((cause for cause, differs in changes if differs), None)


def _has_expired(observed: Observation, state: State, now: float) -> bool:
    """Say whether what the earlier request stored has run out, so that it would be lost with no change too."""
    stored = observed.earlier.stored if observed.earlier else None
    if stored and stored[1] in state.entries:
        return state.entries[stored[1]].expires < now
    return bool(state.entries) and all(entry.expires < now for entry in state.entries.values())
