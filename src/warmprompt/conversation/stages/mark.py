"""Stage 8: place the cache markers that are expected to save more than they cost, and check the provider's rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...cache.lifetimes import Storage, nearest_lifetime
from ...cache.plan import Candidate, choose_markers, marker_place, on_thread
from ...cache.rules import marker_violations, unanswered_calls
from ...cache.simulate import Entry
from ...errors import RequestError
from ...events import Event
from ...habits.habit import Sighting, Trace
from ...profiles import Profile
from ..content.history import indexes_with, reply_start
from ..setup import Setup
from ..state.state import State
from .bets.history import HistoryBets
from .bets.ranking import ranked_candidates
from .bets.shared import SharedBets
from .bets.situation import Situation
from .edit import EditedHistory
from .match.result import Match
from .observe import Observation
from .parse import ParsedRequest
from .render import Rendered
from .update.result import Update

_UNREAD = (
    "No markers are placed: the last calls were billed for cache writes, and read nothing of what they should have. "
    "Look for a gateway that reroutes or rewrites requests."
)
_REFUSED = "This model takes no cache marker, so the request's own were removed."


@dataclass(frozen=True, kw_only=True)
class MarkerPlan:
    """Which blocks get a marker, and why."""

    marks: Mapping[int, str]  #: Lifetimes by position.
    chosen: Mapping[int, Candidate] = field(default_factory=dict)
    own: Mapping[int, str]  #: The markers that the blocks came with.
    callers: Mapping[int, str]  #: All of the caller's, at the places that stand for theirs.
    automatic: bool = False  #: The provider is to place one at the end, where no block takes ours.
    storage: Storage | None = None  #: Of the history.
    sightings: Mapping[int, Sighting] = field(default_factory=dict)
    entries: dict[int, Entry]  #: What is known to be stored, by this conversation and by others.
    events: tuple[Event, ...]


def place_markers(
    request: ParsedRequest,
    match: Match,
    observed: Observation,
    update: Update,
    history: EditedHistory,
    *,
    rendered: Rendered,
    setup: Setup,
    state: State,
) -> MarkerPlan:
    """Weigh each place by the prompt's habit. The caller's own markers are hints."""
    profile, chain, habit = request.profile, rendered.chain, observed.habit
    own = chain.own_markers()
    callers = own | _callers_head_marks(request, history, rendered)
    events = [*_ttl_events(request, setup), *_violations(request, match, rendered, callers, setup, state)]
    entries = _known_entries(request, rendered, setup, state)
    if not profile.markers:
        if profile.refuses_markers and (callers or request.parts.automatic):
            events.append(Event("markers", _REFUSED))
        marks = {} if profile.refuses_markers else callers
        return MarkerPlan(marks=marks, own=own, callers=callers, entries=entries, events=tuple(events))

    situation = Situation(
        request=request,
        observed=observed,
        rendered=rendered,
        setup=setup,
        callers=callers,
        entries=entries,
        saved=state.ledger.saved,
    )
    shared = SharedBets(situation)
    bets = HistoryBets(situation, shared, head_survival=update.head_survival)
    candidates = ranked_candidates(situation, bets, shared, history.clearing.until)
    chosen = choose_markers(chain, candidates, profile)
    if observed.is_retry and observed.earlier and observed.earlier.chain_key == chain.keys[-1]:
        chosen = _as_in_attempt(observed.earlier, chosen, profile)
    if habit.calls < habit.unmarked_until:
        chosen = {}
        events.append(Event("markers", _UNREAD))
    automatic = profile.cache == "exact" and _is_unmarkable(request, rendered, chosen)
    if automatic:  # which takes one of the writes
        chosen = dict(list(chosen.items())[: profile.max_markers - 1])
    if situation.is_thread:
        chosen = on_thread(chosen, rendered.row.messages.start, profile, continues=not request.is_inline)
    return MarkerPlan(
        marks={at: candidate.lifetime.name for at, candidate in chosen.items()},
        chosen=chosen,
        own=own,
        callers=callers,
        automatic=automatic,
        storage=bets.storage,
        sightings=shared.sightings,
        entries=entries,
        events=tuple(events),
    )


def _as_in_attempt(attempt: Trace, chosen: Mapping[int, Candidate], profile: Profile) -> dict[int, Candidate]:
    """A retry has the same bytes, whatever has been learned since."""
    repeated = {}
    for at, ttl in attempt.marks:
        lifetime = profile.lifetime(ttl)
        candidate = chosen.get(at) or Candidate(at, lifetime, "a block", "the first attempt had a marker here")
        repeated[at] = candidate._replace(lifetime=lifetime)
    return repeated


def _callers_head_marks(request: ParsedRequest, history: EditedHistory, rendered: Rendered) -> dict[int, str]:
    marks = {}
    if not history.head.is_callers:
        zone_ends = {block.zone: at for at, block in rendered.head_blocks.items()}
        marks = {zone_ends[zone]: ttl for zone, ttl in request.system.marks.items() if zone in zone_ends}
    if request.toolset.marker and rendered.row.tools:
        marks[rendered.row.tools[-1]] = request.toolset.marker
    return marks


def _known_entries(request: ParsedRequest, rendered: Rendered, setup: Setup, state: State) -> dict[int, Entry]:
    shared, entries = setup.habits.laid_out, dict(state.entries)
    keys = list(filter(shared.holds, rendered.chain.keys))
    for key in [*keys[:4], *keys[4:][-4:]]:  # those in between are never the longest that can be read
        entry, own = shared.get(key), entries.get(key)
        if entry and entry.ready <= request.now <= entry.expires and not (own and own.expires >= entry.expires):
            entries[key] = entry
    return entries


def _is_unmarkable(request: ParsedRequest, rendered: Rendered, chosen: Mapping[int, Candidate]) -> bool:
    """Whether the history should be stored to its end, which is a tool's output that takes no marker."""
    tail = rendered.last_lasting_block
    wants_tail = any(candidate.after == "tail" for candidate in chosen.values())
    is_result = rendered.chain.blocks[tail].kind == "result"
    return wants_tail and is_result and marker_place(rendered.chain, tail, request.profile) != tail


def _ttl_events(request: ParsedRequest, setup: Setup) -> Iterator[Event]:
    ttl, profile = setup.options.ttl, request.profile
    if ttl != "auto" and (used := nearest_lifetime(ttl, profile).name) != ttl:
        instead = f"{used} is used" if profile.markers else "its cache is automatic"
        yield Event("ttl", f"This model cannot be given ttl={ttl!r}; {instead}.")


def _violations(
    request: ParsedRequest, match: Match, rendered: Rendered, callers: Mapping[int, str], setup: Setup, state: State
) -> list[Event]:
    """What a provider would refuse in the caller's markers, and in the messages that are new."""
    start, profile = match.shared_messages if request.is_inline else 0, request.profile
    automatic = request.parts.automatic_under(profile)
    faults = [f"{fault} (repaired)" for fault in marker_violations(rendered.chain, callers, automatic, profile)]
    faults += [
        f"message {at} {request.messages[at].fault} (repaired)"
        for at in indexes_with(request.messages, "fault")
        if at >= start
    ]
    first = max(0, start - 1)
    if setup.identity != "object" and not setup.definition.strict:  # a warning is not worth a pass over all
        first = max(first, reply_start(request.messages, request.turn_start))
    recent = request.messages[first:]
    faults += request.wire.violations([message.payload for message in recent], profile)
    if unanswered := unanswered_calls([block for message in recent for block in message.blocks]):
        faults.append(
            f"the tool call {', '.join(unanswered)} has no result; add one for each call, even if only 'cancelled'"
        )
        if state.is_fork:
            raise RequestError(f"This fork cannot go on: {faults[-1]}.")
    if faults and setup.definition.strict:
        raise RequestError(f"The request breaks a rule of the provider: {faults[0].removesuffix(' (repaired)')}.")
    return [Event("violation", f"The request breaks a rule of the provider: {fault}.") for fault in faults]
