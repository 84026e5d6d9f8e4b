"""Put head, history and notes together, and place the markers."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from operator import attrgetter

from ..assembly.facts import Head
from ..assembly.order import USER_TURN
from ..cache.blocks import Block
from ..plain import Json
from ..profiles import Profile
from ..wire.base import Wire
from ..wire.copying import Copier
from .history import Turn
from .journal import Step
from .memory import Annotated
from .notes import Change
from .reading import Reading, note_target
from .toolset import tool_turn


def lead_target(turns: Sequence[Turn]) -> int | None:
    """The first user turn, unless that holds tool results, which nothing may precede."""
    index = next((index for index, turn in enumerate(turns) if turn.role == "user"), None)
    return None if index is None or any(block.kind == "result" for block in turns[index].blocks) else index


@dataclass
class Annotator:
    """Writes notes into a history. `kept` is what the previous request made, and `made` what this one did."""

    wire: Wire
    profile: Profile
    head: Head
    kept: Mapping[int, Annotated]
    made: dict[int, Annotated]

    def messages(
        self, history: Sequence[Turn], steps: Sequence[Step], latest: Sequence[Change], *, opens: bool
    ) -> list[Turn]:
        """The turns to send. `opens` says that this history starts the conversation."""
        turns = list(history)
        for index in range(min(steps[-1].cut, len(turns))):
            if turns[index].signature is not None:
                turns[index] = self._without_thinking(turns[index])
        lead = self.head.zones.get(USER_TURN) if opens else None
        if lead and not self.profile.notes_first and (at := lead_target(turns)) is not None:
            turns[at] = Turn.of(self.wire, self.wire.with_lead(turns[at].payload, lead, self.profile))
        sent: list[Turn] = []
        done = 0
        for step in steps:
            note = (*step.note, *latest) if latest and step is steps[-1] else step.note
            if (note or step.tools) and (target := note_target(turns, step.count, self.wire)) is not None:
                sent += turns[done:target]
                sent += self._annotated(turns, target, step, note)
                done = target + 1
        sent += turns[done:]
        if lead and self.profile.notes_first and (at := lead_target(sent)) is not None:
            sent[at] = self._led_by([lead], sent[at])  # first values stand before a note in the same turn
        return sent

    def _without_thinking(self, turn: Turn) -> Turn:
        turn.without_thinking = turn.without_thinking or Turn.of(self.wire, self.wire.without_thinking(turn.payload))
        return turn.without_thinking

    def _annotated(self, turns: Sequence[Turn], target: int, step: Step, note: tuple[Change, ...]) -> list[Turn]:
        user_follows = step.count < len(turns) and turns[step.count].role == "user"
        as_system = self.profile.system_notes and (self.wire.user_may_follow_system or not user_follows)
        source = (turns[target], note, step.tools, as_system, self.profile.markers, self.head.wording)
        known = self.kept.get(target)
        if not known or known.source != source or known.payloads != known.twins:
            made = self._with_note(turns[target], note, as_system)
            if step.tools:
                made += [Turn.of(self.wire, message) for message in self.wire.tool_messages(step.tools)]
            payloads = [turn.payload for turn in made if turn is not turns[target]]  # the history watches its own
            known = Annotated(source, made, payloads, Copier(self.wire).copy(payloads))
        self.made[target] = known
        return known.turns

    def _with_note(self, turn: Turn, note: Sequence[Change], as_system: bool) -> list[Turn]:
        groups: defaultdict[tuple[bool, bool], list[Change]] = defaultdict(list)
        for change in note:
            groups[change.kind == "latest", as_system and change.fact.trusted].append(change)
        user, system = list[str](), list[str]()
        for (_, is_system), changes in sorted(groups.items()):
            (system if is_system else user).append(joined(changes, self.head))
        if self.profile.notes_first and lead_target([turn]) is not None:
            turn, user = self._led_by(user, turn), []
        messages = self.wire.with_notes(turn.payload, user, system, self.profile)
        made = [turn if each is turn.payload else Turn.of(self.wire, each) for each in messages]
        if not self.profile.markers and sum(len(each.blocks) for each in made) < len(turn.blocks) + len(user + system):
            # The texts were joined into one string, but a prefix cache still matches them one by one.
            blocks = [*turn.blocks, *(Block("user", "text", text, 1) for text in user + system)]
            made[0] = Turn(turn.role, messages[0], blocks)
            for each in made[1:]:
                each.blocks = []
        return made

    def _led_by(self, texts: Sequence[str], turn: Turn) -> Turn:
        for text in reversed(texts):
            led = Turn.of(self.wire, self.wire.with_lead(turn.payload, text, self.profile))
            if len(led.blocks) <= len(turn.blocks):  # joined into one string
                led.blocks = [Block("user", "text", text, 0), *turn.blocks]
            turn = led
        return turn


def joined(changes: Sequence[Change], head: Head) -> str:
    return "\n".join(change.shown(head.wording) for change in changes)


class Body:
    """A whole request as a row of turns, before its markers are placed."""

    def __init__(
        self, wire: Wire, settings: Sequence[Block], tools: Sequence[str], system: Turn, messages: list[Turn]
    ) -> None:
        self._wire, self._tools = wire, tools
        declared = [tool_turn(wire, text) for text in tools]
        in_prefix = [turn if turn.blocks[0].kind == "tool" else Turn("tools", {}, []) for turn in declared]
        self._turns = [
            Turn("settings", {}, settings[:2]),
            *in_prefix,
            Turn("settings", {}, settings[2:3]),
            system,
            Turn("settings", {}, settings[3:]),
            *messages,
        ]
        self._head = len(tools) + 2
        self.blocks: list[Block] = list(chain.from_iterable(map(attrgetter("blocks"), self._turns)))
        self._ends = list(accumulate(map(len, map(attrgetter("blocks"), self._turns))))
        self.tool_blocks = self.blocks[2 : self._ends[len(tools)]]
        self.last_tool = 1 + len(self.tool_blocks) if self.tool_blocks else None
        self.system_start = self._ends[self._head - 1]
        self.system_blocks = self._turns[self._head].blocks
        self.messages_start = self._ends[self._head + 1]

    def request(self, reading: Reading, edits: Mapping[int, str | None]) -> Json:
        """The request, with the markers at these positions set or removed."""
        payloads: list[Json] = list(map(attrgetter("payload"), self._turns))
        typed = reading.toolset.typed(reading.parts.tools)
        payloads[1 : self._head - 1] = [typed.get(text) or json.loads(text) for text in self._tools]
        by_turn: defaultdict[int, dict[int, str | None]] = defaultdict(dict)
        for position, ttl in edits.items():
            by_turn[bisect_right(self._ends, position)][self.blocks[position].part] = ttl
        for index, marks in by_turn.items():
            if self._turns[index].role == "tools":
                payloads[index] = self._wire.tool_with_marker(payloads[index], marks[0])
            else:
                payloads[index] = self._wire.with_markers(payloads[index], marks)
        tools, system = payloads[1 : self._head - 1], self._wire.parts(payloads[self._head])
        return self._wire.assemble(reading.request, tools, system, payloads[self._head + 2 :], reading.profile)
