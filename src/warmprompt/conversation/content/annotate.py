"""Write notes, latest-only text and untrusted sections into a history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...cache.blocks import Block
from ...plain import Json
from ...profiles import Profile
from ...wire.base import ToolChange, Wire
from ...wire.copying import Copier
from .head import Head
from .history import Message, indexes_with, lead_target, note_target
from .notes import Change, joined


class Addition(NamedTuple):
    """What follows one message of the history."""

    message_count: int  #: The messages before it.
    note: tuple[Change, ...] = ()
    latest: tuple[Change, ...] = ()
    turn_scoped: tuple[Change, ...] = ()  #: Under `clear_at`: always sent again, but in view for one turn only.
    tools: ToolChange | None = None
    explains: bool = False  #: The head does not say what a note is, so this one does.


class Annotated(NamedTuple):
    """The messages made of one message and its additions, kept for the next request."""

    source: tuple[object, ...]  #: All that they were made from.
    messages: list[Message]
    passing_blocks: int  #: How many blocks there are from the first latest-only text to their end.
    payloads: list[Json]
    copies: list[Json]  #: Of the payloads. They show whether the sender edited what it was given.


@dataclass
class Annotator:
    """Writes additions into one request's history.

    `kept` is what the previous request made, for reuse, and `made` what this one did. Both are by message index.
    """

    wire: Wire
    profile: Profile
    head: Head
    kept: Mapping[int, Annotated]
    made: dict[int, Annotated] = field(default_factory=dict)

    def annotated(self, history: Sequence[Message], additions: Sequence[Addition], lead: str) -> list[Message]:
        """Return the history with our tags escaped, `lead` in its first user turn, and each addition in its place."""
        messages = list(history)
        if self.head.explains or additions:  # our tags then have authority, so that no one else may write one
            for index in indexes_with(history, "has_tag"):
                if self.head.explains or history[index].role == "system":
                    messages[index] = history[index].derived(self.head.wording, self._with_tags_escaped)
        if lead and not self.profile.notes_first and (at := lead_target(messages)) is not None:
            messages[at] = self._with_texts_first([lead], messages[at])
        by_target: dict[int, Addition] = {}
        for addition in additions:
            if (target := note_target(messages, addition.message_count, self.wire)) is not None:
                by_target[target] = _combined(by_target[target], addition) if target in by_target else addition
        result: list[Message] = []
        done = 0
        for target in sorted(by_target):
            result += messages[done:target]
            result += self._with_addition(messages, target, by_target[target])
            done = target + 1
        result += messages[done:]
        if lead and self.profile.notes_first and (at := lead_target(result)) is not None:
            result[at] = self._with_texts_first([lead], result[at])  # first values stand before a note in the same turn
        return result

    def _with_tags_escaped(self, message: Message) -> Message:
        wire, payload = self.wire, message.payload
        if payload.get("role") == "function":  # a result in an older form
            return message
        if isinstance(content := payload.get(wire.content_key), str):
            changed = {**payload, wire.content_key: self.head.wording.escaped(content)}
        else:
            parts = [part if _is_result(part, wire) else self._escaped(part) for part in wire.parts(payload)]
            changed = payload if parts == wire.parts(payload) else wire.with_parts(payload, parts)
        return message if changed == payload else Message.of(wire, changed)

    def _escaped(self, value: Any) -> Any:
        """Escape all text in a part, which may be a document or a search result."""
        if isinstance(value, dict):
            return {key: self._escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self._escaped, value)]
        return self.head.wording.escaped(value) if isinstance(value, str) else value

    def _with_addition(self, messages: Sequence[Message], target: int, addition: Addition) -> list[Message]:
        """The messages that stand for one message and its addition. They are reused if nothing has changed."""
        as_system = self.profile.system_notes
        if as_system and not self.wire.user_may_follow_system:
            count = addition.message_count
            as_system = count >= len(messages) or messages[count].role != "user"
        source = (messages[target], addition, as_system, self.profile.markers, self.head.wording)
        known = self.kept.get(target)
        if not known or known.source != source or known.payloads != known.copies:
            made, passing_blocks = self._make_messages(messages[target], addition, as_system)
            payloads = [each.payload for each in made if each is not messages[target]]  # the history watches its own
            known = Annotated(source, made, passing_blocks, payloads, Copier(self.wire).copy(payloads))
        self.made[target] = known
        return known.messages

    def _make_messages(self, message: Message, addition: Addition, as_system: bool) -> tuple[list[Message], int]:
        """Make those messages, and count their `passing_blocks`. With `as_system`, trusted text is a system message."""
        wire, wording = self.wire, self.head.wording

        def texts(changes: Sequence[Change], *, in_system: bool) -> list[str]:
            if not changes:
                return []
            chosen = [change for change in changes if (as_system and change.passage.trusted) == in_system]
            return [joined(chosen, wording)] if chosen else []

        user_latest, system_latest = texts(addition.latest, in_system=False), texts(addition.latest, in_system=True)
        user = texts(addition.note, in_system=False) + user_latest
        system = texts(addition.note, in_system=True) + system_latest
        if addition.explains and wording.preamble and (first := system or user):
            first.insert(0, wording.explanation("system" if system else "user"))
        made = self._with_texts(message, user, system)
        if addition.tools:
            made += [Message.of(wire, each) for each in wire.tool_messages(addition.tools)]
        passing = [*user_latest, *system_latest]
        if addition.turn_scoped and as_system:
            passing.append(joined(addition.turn_scoped, wording))
            made.append(
                Message.of(wire, wire.message("system", [wire.text(passing[-1])]) | {"clear_at": "next_user_message"})
            )
        blocks = [block for each in made for block in each.blocks] if passing else []
        return made, next((len(blocks) - at for at, block in enumerate(blocks) if block.text in passing), 0)

    def _with_texts(self, message: Message, user: list[str], system: list[str]) -> list[Message]:
        if self.profile.notes_first and lead_target([message]) is not None:
            message, user = self._with_texts_first(user, message), []
        payloads = self.wire.with_notes(message.payload, user, system, self.profile)
        made = [message if each is message.payload else Message.of(self.wire, each) for each in payloads]
        block_count = sum(len(each.blocks) for each in made)
        if not self.profile.markers and block_count < len(message.blocks) + len(user) + len(system):
            # The texts were joined into one string, but a prefix cache still matches them one by one.
            blocks = [*message.blocks, *(Block("user", "text", text, part=1) for text in user + system)]
            made[0] = Message(message.role, payloads[0], blocks)
            for each in made[1:]:
                each.blocks = []
        return made

    def _with_texts_first(self, texts: Sequence[str], message: Message) -> Message:
        for text in reversed(texts):
            led = Message.of(self.wire, self.wire.with_lead(message.payload, text, self.profile))
            if len(led.blocks) <= len(message.blocks):  # joined into one string
                led.blocks = [Block("user", "text", text), *message.blocks]
            message = led
        return message


def _is_result(part: Json, wire: Wire) -> bool:
    return any(block.kind == "result" for block in wire.blocks(wire.message("user", [part])))


def _combined(first: Addition, second: Addition) -> Addition:
    return Addition(
        message_count=first.message_count,
        note=first.note + second.note,
        latest=first.latest + second.latest,
        turn_scoped=first.turn_scoped + second.turn_scoped,
        tools=first.tools or second.tools,
        explains=first.explains or second.explains,
    )
