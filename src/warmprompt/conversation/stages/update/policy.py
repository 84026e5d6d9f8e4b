"""The delivery policy, applied to one request."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ....assembly.passages import Passage
from ....events import Event
from ....habits.habit import Volatility
from ....habits.lines import text_digest
from ...content.delivery import DeliveryPolicy
from ...content.division import Division
from ...content.history import indexes_with
from ...content.notes import Change
from ...content.thinking import signatures_in
from ...setup import Setup
from ..match.result import Match
from ..observe import Observation
from ..parse import ParsedRequest
from .placement import has_place_for_text


def policy_for(request: ParsedRequest, match: Match, observed: Observation, setup: Setup) -> DeliveryPolicy:
    """Return the rules for one request."""
    profile = request.profile
    # A server that is given a first request to keep may well be asked to continue it.
    will_be_held = not request.is_inline or (request.mode.stored and not request.turn_start)
    matches_whole_requests = profile.cache == "units" or (profile.cache == "exact" and not profile.markers)
    # As with a sliding window: a note would be lost with the next request.
    is_never_continued = observed.is_follow_up and not match.is_continued and not match.has_other_reply
    # With no id, nothing would remember the latest-only text that a reply's thinking is bound to.
    is_fixed = setup.identity == "none" and profile.binds_thinking
    return DeliveryPolicy(
        profile=profile,
        counter=request.counter,
        can_note=setup.identity != "none" and not is_never_continued,
        note_must_wait=not (request.takes_note and (request.takes_user_text or profile.system_notes)),
        can_be_latest=not (will_be_held or matches_whole_requests or is_fixed) and has_place_for_text(request, setup),
        is_bound=has_bound_thinking(request, match),
        history_tokens=max(observed.history_size, observed.habit.history_size) / 4,
        alternates=observed.habit.alternates,
        returns=observed.habit.own_prompts.chance(),
    )


def has_bound_thinking(request: ParsedRequest, match: Match) -> bool:
    """Whether the history replays thinking that a new head would spoil."""
    if not request.profile.binds_thinking:
        return False
    with_thinking = (request.messages[index] for index in reversed(indexes_with(request.messages, "has_thinking")))
    return any(match.omitted_thinking.isdisjoint(signatures_in(message)) for message in with_thinking)


def by_delivery(
    passages: Sequence[Passage],
    visible: Mapping[str, Passage],
    division: Division,
    policy: DeliveryPolicy,
    observed: Observation,
    setup: Setup,
    *,
    match: Match | None = None,
) -> tuple[list[Passage], tuple[Change, ...]]:
    """Return the passages that stay in the prompt, and those that are sent on this request only.

    Under the head of a `match`, what an earlier attempt at this request sent goes the same way again, though the habit
    has since learned from it.
    """
    attempt = match.unanswered if match else None
    attempted = (*attempt.note, *attempt.latest, *attempt.turn_scoped) if attempt and policy.can_be_latest else ()
    kinds = {(change.passage.name, change.passage.text): change.kind for change in attempted}
    were_latest = observed.earlier.arrangement.latest if observed.earlier else frozenset()
    if match and match.branch:  # after a rewind, the earlier trace may be from before this head
        were_latest |= {text_digest(change.passage.section) for change in match.branch.sent[-1].latest}
    moved = {passage.name: lines for passage, lines in zip(division.moved, division.ranges, strict=True)}

    def is_latest(passage: Passage) -> bool:
        if kind := kinds.get((passage.name, passage.text)):
            return kind == "latest"
        if passage.name in moved:
            volatility = volatility_of(moved[passage.name], observed)
            if volatility is None or not policy.can_note or not policy.profile.follows_notes:
                return policy.can_be_latest  # a note is no alternative
            return policy.is_latest(passage, volatility, is_turn=False, was_latest=True)
        section, key = setup.definition.by_name.get(passage.section), text_digest(passage.section)
        if section is None:
            return False
        is_turn = section.effective_scope == "turn"
        return policy.is_latest(
            passage, observed.habit.changing.get(key), is_turn=is_turn, was_latest=key in were_latest
        )

    # Once a copy is in view, only a lasting note outdates it.
    latest = {each.name: each for each in passages if each.name not in visible and is_latest(each)}
    return [passage for passage in passages if passage.name not in latest], as_latest(latest.values())


def as_latest(passages: Iterable[Passage]) -> tuple[Change, ...]:
    """Return passages as text for one request."""
    return tuple(Change("latest", passage._replace(labelled=True)) for passage in passages)


def volatility_of(lines: range, observed: Observation) -> Volatility | None:
    """Return the volatility of the most changeable span among these lines of the caller's prompt."""
    changing = observed.habit.changing
    touching = (key for key, span in observed.spans.items() if span.start < lines.stop and lines.start < span.stop)
    known = [changing[key] for key in touching if key in changing]
    return max(known, key=lambda each: each.rate.chance(), default=None)


def unhonoured(lasting: Iterable[Change]) -> list[Event]:
    """Return an event for each section that asks to be latest-only and is not."""
    sections = dict.fromkeys(change.passage.section for change in lasting if change.passage.delivery == "latest")
    message = (
        "Section {!r} asks for delivery='latest', but is appended: the server holds the history, the cache matches "
        "only whole requests, or thinking is bound to an earlier copy. For the last, see the profile's clear_at."
    )
    return [Event("delivery", message.format(section), section) for section in sections]
