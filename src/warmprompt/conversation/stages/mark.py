"""Stage 7: choose the cache markers and their lifetimes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

from ...cache.lifetimes import choose_lifetimes
from ...cache.plan import Landmarks, marker_place, on_thread, plan
from ...cache.rules import marker_violations, unanswered_calls
from ...cache.simulate import Cache
from ...errors import RequestError
from ...events import Event
from ...wire.history_modes import InThread
from ..setup import Setup
from ..state.state import State
from .match import Match
from .parse import ParsedRequest
from .render import Rendered


@dataclass(frozen=True, kw_only=True)
class MarkerPlan:
    """Lifetimes by block position."""

    marks: Mapping[int, str]
    own: Mapping[int, str]  #: The markers that the blocks came with.
    callers: frozenset[int]
    landmarks: Landmarks
    has_paused: bool
    events: tuple[Event, ...]


def place_markers(request: ParsedRequest, match: Match, rendered: Rendered, setup: Setup, state: State) -> MarkerPlan:
    """Keep the caller's markers, made legal, and put ours in the slots that remain."""
    profile, chain, chosen_ttl = request.profile, rendered.chain, setup.options.ttl
    landmarks = Landmarks(
        last_tool=rendered.row.tools[-1] if rendered.row.tools else None,
        zone_ends=rendered.zone_ends,
        previous=_earlier_ends(request, rendered, Cache(state.entries)) if request.is_inline else (),
        tail=None if request.head_only else rendered.last_lasting_block,
    )
    has_paused = state.has_paused or match.expired
    ttl = (profile.markers and request.parts.inherited_ttl) or chosen_ttl
    # A thread's head keeps its markers, and a longer lifetime may not follow them.
    may_lengthen = has_paused and not isinstance(request.mode, InThread)
    head_life, tail_life = choose_lifetimes(ttl, profile, has_paused=may_lengthen)
    events = []
    if chosen_ttl not in ("auto", tail_life.name):
        instead = f"{tail_life.name} is used" if profile.markers else "its cache is automatic"
        events.append(Event("ttl", f"This model cannot be given ttl={chosen_ttl!r}; {instead}."))
    own = chain.own_markers()
    callers = own | {
        landmarks.zone_ends[zone]: each for zone, each in request.system_marks.items() if zone in landmarks.zone_ends
    }
    if request.toolset.marker and landmarks.last_tool and (profile.marks_tools or not profile.markers):
        callers[landmarks.last_tool] = request.toolset.marker
    elif request.toolset.marker:
        events.append(Event("tools", "This route takes no marker on tools; the one after zone 1 covers them."))
    faults = list(_faults(request, match, rendered, callers, is_fork=state.is_fork))
    if faults and setup.definition.strict:
        raise RequestError(f"The request breaks a rule of the provider: {faults[0].removesuffix(' (repaired)')}.")
    events += [Event("violation", f"The request breaks a rule of the provider: {fault}.") for fault in faults]
    marks = callers
    if profile.markers:
        asked = profile.lifetime(request.parts.automatic) if chosen_ttl == "auto" else tail_life
        tail_ttl = max(tail_life, asked, key=attrgetter("seconds")).name
        marks = plan(chain, landmarks, callers, head_life.name, tail_ttl, profile)
        if request.mode.stored and profile.cache == "breakpoints":
            marks = on_thread(marks, rendered.row.messages.start, profile, continues=not request.is_inline)
    return MarkerPlan(
        marks=marks,
        own=own,
        callers=frozenset(callers),
        landmarks=landmarks,
        has_paused=has_paused,
        events=tuple(events),
    )


def _earlier_ends(request: ParsedRequest, rendered: Rendered, cache: Cache) -> tuple[int, ...]:
    """The ends of the last unanswered request, which may never have arrived, and of the last answered one.

    What this request itself would store is passed over, so that its retry has the same markers.
    """
    chain, start, profile = rendered.chain, rendered.row.messages.start, request.profile
    blocks = chain.blocks
    back = range(marker_place(chain, rendered.last_lasting_block, profile) or 0, start, -1)
    reply = next((at for at in back if blocks[at].role == "assistant" != blocks[at - 1].role), start)
    reply_end = next((at for at in back if blocks[at].role == "assistant"), start - 1)
    # A paused turn was sent again, so an answered request can end inside the reply.
    ends = [*cache.stored(chain, (at for at in range(back.start - 1, reply - 1, -1) if not blocks[at].ttl))]
    unanswered = next((at for at in ends if at > reply_end), -1)
    paused = (at for at in ends if at <= reply_end)
    # An entry may be forgotten here and alive there: the last request then ended before the last reply.
    before_reply = next(cache.stored(chain, range(reply - 1, start - 1, -1)), reply - 1)
    found = [unanswered, next(paused, None) or before_reply]
    if not profile.marks_tool_use:  # an unanswered request's marker, too, can have stepped back into the reply
        found.append(before_reply)
    return tuple(at for at in found if at >= start)


def _faults(
    request: ParsedRequest, match: Match, rendered: Rendered, callers: Mapping[int, str], *, is_fork: bool
) -> Iterator[str]:
    """What a provider would refuse in the caller's markers, and in the messages that are new."""
    start, profile = match.shared_messages if request.is_inline else 0, request.profile
    recent = request.messages[max(0, start - 1) :]
    unanswered = unanswered_calls([block for message in recent for block in message.blocks])
    missing = f"the tool call {', '.join(unanswered)} has no result; add one for each call, even if only 'cancelled'"
    if unanswered and is_fork:
        raise RequestError(f"This fork cannot go on: {missing}.")
    for fault in marker_violations(rendered.chain, callers, request.parts.automatic_under(profile), profile):
        yield f"{fault} (repaired)"
    for index, message in enumerate(request.messages[start:], start):
        if message.fault:
            yield f"message {index} {message.fault} (repaired)"
    yield from request.wire.violations([message.payload for message in recent], profile)
    if unanswered:
        yield missing
