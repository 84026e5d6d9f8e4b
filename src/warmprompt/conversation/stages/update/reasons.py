"""The reasons for which a head is given up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter

from ....assembly.passages import Passage
from ....habits.lines import text_digest
from ....section import CALLERS_SYSTEM
from ....wire.history_modes import InThread
from ....wording import PREAMBLE_OPENING
from ...content.arrangement import spans_to_move
from ...content.delivery import DeliveryPolicy, is_reordered
from ...content.division import divide
from ...content.head import Head, is_callers
from ...content.history import holds, indexes_with, reply_end
from ...content.notes import Change, applied, joined
from ...content.thinking import signatures_in
from ...setup import Setup
from ...state.state import State
from ..match.result import Match
from ..observe import Observation
from ..parse import ParsedRequest
from .policy import has_bound_thinking
from .result import Rebuild

_MUCH_SHORTER = 800  # characters by which a prompt shrinks, for that to look like the answer to a refusal
_RESTLESS_CALLS = 4  # in a row, each with a note
_APPENDED_SHARE = 0.1  # of the window, for notes of sections that ask for `append`
#: Other notes may make a request longer by a tenth and 400 tokens. This leaves room for a wrong estimate.
_EXCESS_SHARE, _EXCESS_TOKENS = 0.09, 330


def reason_to_start_anew(request: ParsedRequest, match: Match, setup: Setup, state: State) -> Rebuild | None:
    """Say whether the head is written anew, whatever the sections' values are."""
    if match.branch and (request.parts.repeats or not request.is_inline):
        return None
    if not setup.definition.sections and _is_laid_out_already(request):
        return Rebuild(None, as_written=True)
    if not setup.definition.sections and _has_foreign_thinking(request, match, setup, state):
        return Rebuild(
            "the history holds thinking that was made under the caller's own" if state.branches else None,
            as_written=True,
        )
    if match.branch is None or not match.is_continued:
        is_retry = match.unanswered is not None and setup.identity == "object"
        return Rebuild("it continues no earlier request" if state.branches else None, refreshes=not is_retry)
    if match.unanswered and match.unanswered.receipt.refused:
        return Rebuild("the last request was refused")
    if match.branch.head.shape not in (None, request.system.shape):
        return Rebuild("the system prompt has other parts")
    if has_bound_thinking(request, match):
        return None
    if match.branch.digests.model != request.model_digest:
        return Rebuild("the model changed")
    return Rebuild("the cache had expired") if match.expired else None


def reason_to_rebuild(
    request: ParsedRequest,
    match: Match,
    note: Sequence[Change],
    lasting: Sequence[Passage],
    policy: DeliveryPolicy,
    observed: Observation,
) -> str | None:
    """Say why a note would not bring the model up to date, if it would not."""
    assert match.branch
    head, visible = match.branch.head, match.visible
    if not request.is_inline:
        return "the server holds the history" if _spares_the_server_a_note(request, match, note) else None
    for passage in lasting:
        if not passage.trusted and visible.get(passage.name, passage).trusted:
            return f"section {passage.section!r} is no longer trusted"
    if _pieces_changed_places(head, lasting):
        return "the pieces of the system prompt changed places"
    if request.takes_note and request.takes_user_text and _has_shrunk(match, lasting):
        return "an attempt got no reply, and the prompt is now shorter"
    if reason := _reason_of_role(request, match, note):
        return reason
    by_section = defaultdict[str, list[Change]](list)
    for change in note:
        by_section[change.passage.section].append(change)
    for section, own in by_section.items():
        if reason := _reason_of_section(own, request, match, lasting, policy, observed):
            subject = "the system prompt" if section == CALLERS_SYSTEM else f"section {section!r}"
            return f"{subject} {reason}"
    return None


def excess_of_notes(
    request: ParsedRequest, match: Match, note: Sequence[Change], passages: Sequence[Passage]
) -> str | None:
    """Say so if superseded text would make the request too much longer than it would be with a fresh head."""
    assert match.branch
    has_grown = bool(note) or bool(match.sent and match.sent[-1].stays)
    if not has_grown and len(match.sent) == len(match.branch.sent):
        return None
    if note and sum(map(attrgetter("appended_tokens"), match.sent)) > request.profile.window * _APPENDED_SHARE:
        return "notes took a tenth of the window"
    if not _has_too_many_tokens(request, match, note, passages):
        return None
    # Thinking that is removed is lost for good, so that takes more than an estimate.
    is_estimated = request.counter.tokenizer is None
    if is_estimated and has_bound_thinking(request, match) and not _is_too_long(request, match, note, passages):
        return None
    return "superseded text had grown to a tenth of the request"


def _spares_the_server_a_note(request: ParsedRequest, match: Match, note: Sequence[Change]) -> bool:
    """Whether a new head serves in place of a note, which cannot be taken back from a server once it is there."""
    assert match.branch
    head = match.branch.head
    has_notes = any(each.lasting for each in match.sent) or bool(match.unsure)
    if has_notes or isinstance(request.mode, InThread):
        return False
    if head.is_as_written:  # a process that has lost its state would not know of a note
        return bool(note) or head.shape != request.system.shape
    # New text counts too: it may change later, and after one note every change must be another.
    may_be_rewritten = any(change.passage.delivery != "append" for change in note)
    return may_be_rewritten and not head.is_held and not request.profile.follows_notes


def _is_laid_out_already(request: ParsedRequest) -> bool:
    """Whether it explains our tags already, as when a wrapped client calls the proxy. Its notes must survive."""
    tagged = (request.messages[index] for index in indexes_with(request.messages, "has_tag"))
    system_texts = (block.text for message in tagged if message.role == "system" for block in message.blocks)
    return request.system.explains_tags or any(text.startswith(PREAMBLE_OPENING) for text in system_texts)


def _has_shrunk(match: Match, lasting: Sequence[Passage]) -> bool:
    """Whether an attempt got no reply and the prompt is now shorter, as after a refusal for its length."""
    if not (match.branch and match.unanswered) or match.unanswered.receipt.recorded:
        return False
    attempted = applied(match.visible, match.unanswered.note).values()
    return sum(len(each.text) for each in attempted) - sum(len(each.text) for each in lasting) > _MUCH_SHORTER


def _has_foreign_thinking(request: ParsedRequest, match: Match, setup: Setup, state: State) -> bool:
    """Whether a reply that none of our requests got holds thinking, as after calls that went past warmprompt."""
    if not request.profile.binds_thinking or (setup.identity == "object" and state.branches):
        return False
    ours = reply_end(request.messages, match.answered[-1].message_count) if match.answered else 0
    signatures = (
        each for message in request.messages[ours:] if message.has_thinking for each in signatures_in(message)
    )
    return any(each not in state.bindings and each not in match.omitted_thinking for each in signatures)


def _reason_of_role(request: ParsedRequest, match: Match, note: Sequence[Change]) -> str | None:
    """Whether notes, the new one or those of another model's requests, would stand where they cannot."""
    assert match.branch
    profile, explains = request.profile, match.branch.head.explains
    if not profile.notes_after_results:
        noted = (each.message_count for each in match.sent if each.note)
        if any(holds(request.messages[count - 1 : count], "result") for count in noted):
            return "this model takes no note after a tool result"
    in_user_turn = any(not (profile.system_notes and change.passage.trusted) for change in note)
    if in_user_turn and not request.takes_user_text:
        return "a note in the user's role cannot follow a tool result on this model"
    if note and not explains and any(map(profile.wording.has_tag, (each.text for each in match.branch.head.passages))):
        return "its text holds a tag that a note would give authority"
    if explains == "user" or (explains and profile.system_notes):
        return None
    if in_user_turn or (not profile.system_notes and any(each.lasting for each in match.sent)):
        return "only the head can give authority to a note in a user turn"
    return None


def _reason_of_section(
    own: Sequence[Change],
    request: ParsedRequest,
    match: Match,
    lasting: Sequence[Passage],
    policy: DeliveryPolicy,
    observed: Observation,
) -> str | None:
    """Say why one section's changes, `own`, must not be a note. The sentence lacks its subject."""
    assert match.branch
    section = own[0].passage.section
    old = {name: passage for name, passage in match.visible.items() if passage.section == section}
    new = {passage.name: passage for passage in lasting if passage.section == section}
    if own[0].passage.delivery == "auto":
        reordered = {
            name
            for name in (change.passage.name for change in own)
            if name in old and name in new and is_reordered(old[name], new[name])
        }
        if reordered and any(change.passage.name in reordered for each in match.sent for change in each.lasting):
            return "was reordered again"
    if section == CALLERS_SYSTEM:
        belongs_out_of_head = _has_restless_lines(request, match, policy, observed)
    else:
        volatility = observed.habit.changing.get(text_digest(section))
        tokens = sum(request.counter.text(passage.text) for passage in new.values())
        belongs_out_of_head = volatility is not None and policy.belongs_out_of_head(tokens, volatility)
    return policy.reason_against_note(
        own, old, new, belongs_out_of_head=belongs_out_of_head, by_line=section == CALLERS_SYSTEM
    )


def _has_restless_lines(request: ParsedRequest, match: Match, policy: DeliveryPolicy, observed: Observation) -> bool:
    """Whether lines of the caller's prompt have just changed that belong out of the head and are still in it."""
    assert match.branch
    wanted = spans_to_move(request.system, observed.habit, observed.spans, policy)
    out = {line for lines in divide(request.system, match.branch.head.moved).ranges for line in lines}
    # A span takes in any neighbour that changes. With its restless part out already, the rest must prove restless too.
    recent = match.sent[-_RESTLESS_CALLS:]
    keeps_changing = all(any(is_callers(change.passage) for change in each.note) for each in recent)
    for key, lines in observed.spans.items():
        volatility = observed.habit.changing.get(key)
        is_restless = volatility and volatility.rate.streak and volatility.span in wanted
        if is_restless and not out.issuperset(lines) and (out.isdisjoint(lines) or keeps_changing):
            return True
    return False


def _pieces_changed_places(head: Head, lasting: Sequence[Passage]) -> bool:
    """A note can say what a piece holds, but not where it stands."""
    before = [passage.name for passage in head.passages if is_callers(passage)]
    now = [passage.name for passage in lasting if is_callers(passage)]
    if before == now:
        return False
    both = set(before) & set(now)
    return [name for name in before if name in both] != [name for name in now if name in both]


def _has_too_many_tokens(
    request: ParsedRequest, match: Match, note: Sequence[Change], passages: Sequence[Passage]
) -> bool:
    excess = sum(map(attrgetter("note_tokens"), match.sent)) + _other_excess(
        match, note, passages, request.counter.text
    )
    # The request must have this many tokens to bear its excess. They are counted only as far as it takes.
    needed = (excess - _EXCESS_TOKENS) / _EXCESS_SHARE
    if needed <= 0:
        return False
    needed -= sum(request.counter.remembered(passage.text) for passage in passages)
    for block in (block for message in request.messages for block in message.blocks):
        if needed <= 0:
            return False
        needed -= request.counter.block(block, None)
    return needed > 0


def _is_too_long(request: ParsedRequest, match: Match, note: Sequence[Change], passages: Sequence[Passage]) -> bool:
    """The same bound by length, at four characters to a token. The excess is in bytes, since some scripts are dense."""
    assert match.branch
    noted = [change for each in match.sent for change in each.note if change.passage.delivery != "append"]
    excess = _byte_count(joined(noted, match.branch.head.wording)) + _other_excess(match, note, passages, _byte_count)
    length = sum(map(len, request.toolset.texts)) + sum(len(passage.text) for passage in passages)
    length += sum(map(attrgetter("size"), request.messages))
    return excess > _EXCESS_SHARE * length + 4 * _EXCESS_TOKENS


def _byte_count(text: str) -> int:
    return len(text.encode(errors="replace"))


def _other_excess(
    match: Match, note: Sequence[Change], passages: Sequence[Passage], count: Callable[[str], int]
) -> int:
    """The new note, latest-only text that stayed, and the old head, less a fresh head. `append` does not count."""
    assert match.branch
    head = match.branch.head
    excess = sum(count(joined(each.latest, head.wording)) for each in match.sent if each.stays)
    excess += count(joined([change for change in note if change.passage.delivery != "append"], head.wording))
    current = {passage.name: passage.text for passage in passages if passage.delivery != "append"}
    written = {passage.name: passage.text for passage in head.passages if passage.delivery != "append"}
    shown = applied(match.visible, note)
    for name in {*current, *written}:
        if current.get(name) != written.get(name):
            excess += count(written.get(name, ""))
            if name in shown:
                excess -= count(current.get(name, ""))
    return excess
