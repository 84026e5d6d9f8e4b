"""Stage 6: put head, history and notes together, as one row of blocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain as flatten
from operator import attrgetter

from ...assembly.order import USER_TURN
from ...cache.blocks import Block, Chain
from ...cache.rows import Row, row_of
from ...wire.copying import Copier
from ..content.head import Head
from ..content.history import Message, lead_target, note_target
from ..content.notes import Change, joined
from ..content.tools import tool_message
from ..state.branches import SentRequest
from ..state.state import Annotated, WorkCache
from .edit import EditedHistory
from .parse import ParsedRequest
from .update import Update

_LATEST_WITHIN = 64  # blocks of the end


@dataclass(frozen=True, kw_only=True)
class Rendered:
    """A whole request, before its markers are placed."""

    messages: Sequence[Message]
    row: Row
    chain: Chain
    zone_ends: Mapping[int, int]
    last_lasting_block: int  #: Neither a prefill nor latest-only text comes back in the next request.
    annotated: dict[int, Annotated]


def render(request: ParsedRequest, update: Update, history: EditedHistory, work: WorkCache) -> Rendered:
    """Write the notes into the history, and lay out the blocks."""
    writer = _NoteWriter(request, update.head, work.annotated, {})
    shown = history.sent if request.is_inline else (replace(history.sent[-1], message_count=request.reply_index),)
    messages = writer.messages(history.messages, shown, update.latest)
    tools = [tool_message(request.wire, text).blocks[0] for text in update.tools.declared]
    in_prefix = [block for block in tools if block.kind == "tool"]
    blocks = flatten.from_iterable(map(attrgetter("blocks"), messages))
    row = row_of(request.settings, in_prefix, history.system.blocks, blocks)
    zones = {} if update.head_is_held else update.head.system_zones
    return Rendered(
        messages=messages,
        row=row,
        chain=Chain(row.blocks, request.counter, work.chain),
        zone_ends=dict(zip(zones, row.system, strict=False)),
        last_lasting_block=_last_lasting_block(request, update, row),
        annotated=writer.made,
    )


def _last_lasting_block(request: ParsedRequest, update: Update, row: Row) -> int:
    last = len(row.blocks) - 1 - sum(len(message.blocks) for message in request.messages[request.reply_index :])
    openings = tuple(change.shown(update.head.wording) for change in update.latest)
    found = last
    for at in range(last, row.messages.start - 1, -1)[: _LATEST_WITHIN + 1] if openings else ():
        if row.blocks[at].role == "assistant":
            break
        if row.blocks[at].text.startswith(openings):
            found = at - 1
    return found


@dataclass
class _NoteWriter:
    """Writes notes into a history. `kept` is what the previous request made, and `made` what this one did."""

    request: ParsedRequest
    head: Head
    kept: Mapping[int, Annotated]
    made: dict[int, Annotated]

    def messages(
        self, history: Sequence[Message], sent: Sequence[SentRequest], latest: Sequence[Change]
    ) -> list[Message]:
        wire, profile, messages = self.request.wire, self.request.profile, list(history)
        lead = self.head.zones.get(USER_TURN) if self.request.is_inline else None
        if lead and not profile.notes_first and (at := lead_target(messages)) is not None:
            messages[at] = Message.of(wire, wire.with_lead(messages[at].payload, lead, profile))
        result: list[Message] = []
        done = 0
        for each in sent:
            note = (*each.note, *latest) if latest and each is sent[-1] else each.note
            if (note or each.tools) and (target := note_target(messages, each.message_count, wire)) is not None:
                result += messages[done:target]
                result += self._annotated(messages, target, each, note)
                done = target + 1
        result += messages[done:]
        if lead and profile.notes_first and (at := lead_target(result)) is not None:
            result[at] = self._led_by([lead], result[at])  # first values stand before a note in the same turn
        return result

    def _annotated(
        self, messages: Sequence[Message], target: int, sent: SentRequest, note: tuple[Change, ...]
    ) -> list[Message]:
        wire, profile = self.request.wire, self.request.profile
        user_follows = sent.message_count < len(messages) and messages[sent.message_count].role == "user"
        as_system = profile.system_notes and (wire.user_may_follow_system or not user_follows)
        source = (messages[target], note, sent.tools, as_system, profile.markers, self.head.wording)
        known = self.kept.get(target)
        if not known or known.source != source or known.payloads != known.copies:
            made = self._with_note(messages[target], note, as_system)
            if sent.tools:
                made += [Message.of(wire, message) for message in wire.tool_messages(sent.tools)]
            payloads = [each.payload for each in made if each is not messages[target]]  # the history watches its own
            known = Annotated(source, made, payloads, Copier(wire).copy(payloads))
        self.made[target] = known
        return known.messages

    def _with_note(self, message: Message, note: Sequence[Change], as_system: bool) -> list[Message]:
        wire, profile = self.request.wire, self.request.profile
        groups: defaultdict[tuple[bool, bool], list[Change]] = defaultdict(list)
        for change in note:
            groups[change.kind == "latest", as_system and change.passage.trusted].append(change)
        user, system = list[str](), list[str]()
        for (_, is_system), changes in sorted(groups.items()):
            (system if is_system else user).append(joined(changes, self.head.wording))
        if profile.notes_first and lead_target([message]) is not None:
            message, user = self._led_by(user, message), []
        payloads = wire.with_notes(message.payload, user, system, profile)
        made = [message if each is message.payload else Message.of(wire, each) for each in payloads]
        if not profile.markers and sum(len(each.blocks) for each in made) < len(message.blocks) + len(user + system):
            # The texts were joined into one string, but a prefix cache still matches them one by one.
            blocks = [*message.blocks, *(Block("user", "text", text, part=1) for text in user + system)]
            made[0] = Message(message.role, payloads[0], blocks)
            for each in made[1:]:
                each.blocks = []
        return made

    def _led_by(self, texts: Sequence[str], message: Message) -> Message:
        wire = self.request.wire
        for text in reversed(texts):
            led = Message.of(wire, wire.with_lead(message.payload, text, self.request.profile))
            if len(led.blocks) <= len(message.blocks):  # joined into one string
                led.blocks = [Block("user", "text", text), *message.blocks]
            message = led
        return message
