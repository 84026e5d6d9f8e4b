"""Where in a history a note or latest-only text can stand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ....assembly.passages import Passage
from ....events import Event
from ...content.history import holds, indexes_with, note_target, reply_start, turn_start
from ...content.notes import applied
from ...setup import Setup
from ..match.result import Match
from ..parse import ParsedRequest
from .result import Update


def placed(update: Update, request: ParsedRequest, match: Match, visible: Mapping[str, Passage]) -> Update:
    """Find a legal place for the note and the latest-only text, or have them wait."""
    profile, count = request.profile, request.reply_index
    in_user_turn = any(not (profile.system_notes and each.passage.trusted) for each in (*update.note, *update.latest))
    repeats_its_text = request.parts.repeats and match.branch is None and request.is_inline  # it has no id
    if (request.takes_note and (request.takes_user_text or not in_user_turn)) or (
        repeats_its_text and request.ends_turn
    ):
        if not (profile.clear_at and profile.system_notes and request.is_inline):
            return replace(update, latest_after=count) if update.latest else update
        turn_scoped = tuple(change for change in update.latest if change.passage.trusted)
        latest = tuple(change for change in update.latest if not change.passage.trusted)
        return replace(update, latest=latest, latest_after=count, turn_scoped=turn_scoped)
    kept = _as_repeated(update, match) if request.parts.repeats else None
    if kept is None:
        place = _last_place_for_text(request)
        kept = replace(update, note=(), latest=update.latest if place else (), latest_after=place)
    sent = (*kept.note, *kept.latest, *kept.turn_scoped)
    waiting = [change.passage.name for change in (*update.note, *update.latest) if change not in sent]
    message = "Section {!r} waits until a note is legal: the turn is not over."
    delays = [Event("delayed", message.format(name), name) for name in waiting]
    return replace(kept, visible=applied(visible, kept.note), events=(*update.events, *delays))


def _as_repeated(update: Update, match: Match) -> Update | None:
    """A resumption or a fallback must hold what the request that it repeats held."""
    if update.keeps_head and (attempt := match.unanswered):
        return replace(
            update,
            note=attempt.note,
            latest=attempt.latest,
            latest_after=attempt.latest_after,
            turn_scoped=attempt.turn_scoped,
            tools=replace(update.tools, change=attempt.tools),
        )
    if update.earlier and not (last := update.earlier[-1]).stays:
        return replace(update, note=(), latest=last.latest, latest_after=last.latest_after)
    return None


def has_place_for_text(request: ParsedRequest, setup: Setup) -> bool:
    """Say whether latest-only text can stand anywhere in the history."""
    if request.parts.repeats or (request.takes_note and request.takes_user_text):
        return True
    is_all_system_text = request.profile.system_notes and all(each.trusted for each in setup.definition.sections)
    return (request.takes_note and is_all_system_text) or _last_place_for_text(request) > 0


def _last_place_for_text(request: ParsedRequest) -> int:
    """The number of messages up to the last user turn that latest-only text can join, or 0."""
    messages, profile = request.messages, request.profile
    end = request.reply_index
    while count := reply_start(messages, turn_start(messages, end)):
        is_hidden = holds(messages[count:], "compaction")
        if is_hidden or (profile.binds_thinking and indexes_with(messages[count:], "has_thinking")):
            return 0
        end = turn_start(messages, count)
        target = note_target(messages, count, request.wire)
        if target is None:
            continue
        if not holds(messages[target : target + 1], "result"):
            return count
        takes_text = profile.notes_after_results and not profile.user_turn_hides_reasoning
        if takes_text and not request.wire.awaits_server([each.payload for each in messages[:end]]):
            return count
    return 0
