"""One request, worked out in full but not yet remembered."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from operator import attrgetter

from ..cache.blocks import Chain, TokenCounter
from ..cache.causes import Cause
from ..cache.lifetimes import choose_lifetimes, ping_delays
from ..cache.plan import Landmarks, marker_place, on_thread, plan
from ..cache.rules import marker_violations
from ..cache.simulate import Cache, Outcome, predicted_usage
from ..errors import RequestError
from ..events import Event
from ..plain import Json
from ..profiles import Lifetime
from ..usage import Usage
from ..wire.copying import Copier
from .compose import Annotator, Body, joined
from .history import Turn
from .journal import Digests, Line, Match, Receipt, Step, short_digest
from .memory import Memory, Scratch
from .options import Options
from .reading import Reading
from .telling import Telling
from .thinking import thinking_cut
from .toolset import ToolPlan, described_change, plan_tools

_MOST_ENTRIES = 32
_LATEST_WITHIN = 64  # blocks of the end
_CHANGES: tuple[Cause, ...] = ("model_changed", "tools_changed", "settings_changed", "system_changed")
_UNCACHED_HEAD = (
    "This continuation has the head in `instructions`, which this model bills in full on every call. "
    "Send the whole history once, without `conversation` or `previous_response_id`, and continue from that response."
)


@dataclass(frozen=True)
class Draft:
    prepared: Json
    now: float
    reading: Reading
    telling: Telling
    line: Line
    replaces: Line | None  #: The line that the new one wholly contains.
    scratch: Scratch
    chain: Chain
    landmarks: Landmarks
    marks: Mapping[int, str]
    callers_marks: frozenset[int]
    cache: Cache
    outcome: Outcome
    cause: Cause | None
    scale: float
    has_paused: bool
    ping_delays: list[float]
    events: list[Event]

    @cached_property
    def predicted(self) -> Usage:
        return predicted_usage(self.chain, self.outcome, self.reading.profile, self.scale)


class Drafter:
    """The steps from what has to be told to the request that tells it."""

    def __init__(
        self, reading: Reading, telling: Telling, options: Options, memory: Memory, counter: TokenCounter, now: float
    ) -> None:
        self.reading, self.telling, self.options, self.memory = reading, telling, options, memory
        self.counter, self.now = counter, now
        self.wire, self.profile = reading.wire, reading.profile
        self.continues = bool(reading.parts.continues)
        self.events = [*telling.current.events, *telling.events]
        was_held = self.continues and telling.keeps_head and telling.head.among_messages
        self.head_is_held = was_held and not any(step.is_horizon for step in telling.steps)  # or a summary replaced it
        self.head_is_held |= reading.parts.head_is_fixed
        self.zones = {} if self.head_is_held else telling.head.system_zones

    def draft(self, scratch: Scratch, *, strict: bool, head_only: bool) -> Draft:
        reading, telling, profile = self.reading, self.telling, self.profile
        tools = self._tools()
        system, kept_system = self._system(scratch.system)
        digests = self._digests(Body(self.wire, reading.settings, tools.declared, system, []))
        steps = self._steps(tools, digests)
        annotator = Annotator(self.wire, profile, telling.head, scratch.annotated, {})
        shown = (replace(steps[-1], count=reading.anchor),) if self.continues else steps
        messages = annotator.messages(reading.history.turns, shown, telling.latest, opens=not self.continues)
        body = Body(self.wire, reading.settings, tools.declared, system, messages)
        chain = Chain(body.blocks, self.counter, scratch.chain)
        cache = Cache(dict(self.memory.entries))
        landmarks = self._landmarks(body, chain, cache, head_only)

        has_paused = self.memory.has_paused or telling.expired
        ttl = (profile.markers and reading.parts.inherited_ttl) or self.options.ttl
        # A thread's head keeps its markers, and a longer lifetime may not follow them.
        head_life, tail_life = choose_lifetimes(ttl, profile, has_paused=has_paused and not reading.parts.head_is_fixed)
        if self.options.ttl not in ("auto", tail_life.name):
            instead = f"{tail_life.name} is used" if profile.markers else "its cache is automatic"
            self.events.append(Event("ttl", f"This model cannot be given ttl={self.options.ttl!r}; {instead}."))
        own = chain.own_markers()
        marks = callers = own | self._head_marks(landmarks)
        self._check(chain, callers, strict)
        if profile.markers:
            asked = profile.lifetime(reading.parts.automatic) if self.options.ttl == "auto" else tail_life
            marks = plan(chain, landmarks, callers, head_life.name, max(tail_life, asked, key=_seconds).name, profile)
            if reading.parts.held and profile.cache == "breakpoints":
                marks = on_thread(marks, body.messages_start, profile, continues=self.continues)
        prepared = body.request(reading, self._edits(chain, own, marks))
        if self.wire.leaves_head_uncached(prepared, profile):
            self.events.append(Event("uncached", _UNCACHED_HEAD))
        if tools.allowed is not None:
            prepared = self.wire.restricted(prepared, [json.loads(text) for text in tools.allowed])

        outcome = self._serve(cache, chain, landmarks, marks, steps)
        lifetime = profile.lifetime(marks[max(marks)] if marks else None)
        delays = self._ping_delays(prepared, chain, marks, lifetime, cache)
        gone_at = self.now + max(delays, default=0) + lifetime.gone_after if lifetime.gone_after else None
        keys = telling.match.line.keys if self.continues and telling.match else reading.history.keys[: reading.anchor]
        current = telling.current
        head = telling.head
        if not self.continues and head.among_messages != self.wire.holds_head(reading.parts, profile):
            head = replace(head, among_messages=not head.among_messages)  # the model changed
        line = Line(
            head,
            tools.declared,
            keys,
            steps,
            current.values,
            current.allowances,
            digests,
            gone_at,
            telling.told,
        )
        cache.entries = dict(list(cache.entries.items())[-_MOST_ENTRIES:])
        return Draft(
            prepared,
            self.now,
            reading,
            telling,
            line,
            self._contained_line(line),
            Scratch(reading.history, reading.toolset, kept_system, annotator.made, chain),
            chain,
            landmarks,
            marks,
            frozenset(callers),
            cache,
            outcome,
            self._cause(line, outcome),
            self.memory.scale,
            has_paused,
            delays,
            self.events,
        )

    def _system(self, kept: Turn | None) -> tuple[Turn, Turn]:
        """The system message to send, and a copy that is never handed out, to spare the next request its digests."""
        parts = [*map(self.wire.text, self.zones.values()), *self.reading.system_extras * (not self.head_is_held)]
        message = self.wire.message("system", parts)
        if kept is None or kept.payload != message:
            kept = Turn.of(self.wire, Copier(self.wire).copy(message))
        return Turn(kept.role, message, kept.blocks), kept

    def _tools(self) -> ToolPlan:
        current, match = self.reading.toolset.texts, self.telling.match
        if match is None or not self.telling.keeps_head:
            return ToolPlan(current)
        if self.reading.parts.head_is_fixed:
            return ToolPlan(match.line.tools)
        if current == match.line.tools and not any(map(attrgetter("tools"), match.steps)):
            return ToolPlan(current)
        # A change counts only if the server surely got it, and no compaction has hidden it since.
        in_view = list(takewhile(lambda step: not step.is_horizon, reversed(match.steps)))[::-1]
        earlier = [step.tools for step in in_view if step.tools and step not in match.unsure]
        can_say = self.reading.can_say and not any(step.tools for step in match.unsure)
        declared = match.line.tools
        planned = plan_tools(self.wire, self.reading.request, current, declared, earlier, self.profile, can_say=can_say)
        if planned.replaces_head and (difference := described_change(self.wire, declared, current)):
            self.events.append(Event("tools", f"The tool list was replaced: {difference}."))
        return planned

    def _digests(self, head: Body) -> Digests:
        model, *settings = self.reading.settings
        groups = ([model], head.tool_blocks, settings, head.system_blocks)
        digests = Digests(*(short_digest(" ".join(str(block.digest) for block in group)) for group in groups))
        match = self.telling.match
        return digests._replace(system=match.line.digests.system) if match and self.head_is_held else digests

    def _steps(self, tools: ToolPlan, digests: Digests) -> tuple[Step, ...]:
        """The steps that stay, and this request's."""
        telling, profile, steps = self.telling, self.profile, self.telling.steps
        style = (profile.binds_thinking, profile.system_notes, profile.markers)
        frame = short_digest(f"{digests.tools} {digests.system} {style}")
        if tools.replaces_head and any(step.tools for step in steps):
            steps = tuple(replace(step, tools=None, frame=0) for step in steps)
        before = cut = steps[-1].cut if steps else 0
        if profile.binds_thinking and not self.continues:
            edited = telling.match.edited if telling.match else None
            cut = thinking_cut(self.reading.history.turns, steps, frame, edited, needs_record=self.options.needs_record)
        unanswered = telling.match.unanswered if telling.match and telling.keeps_head else None
        if unanswered and unanswered.frame == frame and not self.continues:  # else a side call, whose cut is its own
            before, cut = max(before, unanswered.cut), max(cut, unanswered.cut)
        if cut > before:
            message = f"Thinking was removed from the first {cut} messages: the prefix that it was made under is gone."
            self.events.append(Event("thinking", message))
        count = self.reading.anchor
        if self.continues:  # beyond every history that a caller could send
            count = max(count, steps[-1].count if steps else 0) + 1
        tokens = self.counter.text(joined(telling.note, telling.head)) if telling.note else 0
        parts = self.reading.parts
        receipt = Receipt(parts.held, handles=(short_digest(parts.continues or ""),) * parts.open_ended)
        step = Step(count, frame, 0 if self.continues else cut, telling.note, tools.change, tokens, receipt=receipt)
        return (*steps, unanswered if unanswered and unanswered == step else step)

    def _landmarks(self, body: Body, chain: Chain, cache: Cache, head_only: bool) -> Landmarks:
        blocks, tail = chain.blocks, len(chain.blocks) - 1
        # Neither a prefill nor latest-only text comes back in the next request.
        tail -= sum(len(turn.blocks) for turn in self.reading.history.turns[self.reading.anchor :])
        if latest := self.telling.latest:
            openings = tuple(change.shown(self.telling.head.wording) for change in latest)
            # A lasting note of an earlier turn may have the same text.
            back = range(tail, body.messages_start - 1, -1)
            near_end = reversed([*takewhile(lambda at: blocks[at].role != "assistant", back[: _LATEST_WITHIN + 1])])
            tail = next((at - 1 for at in near_end if blocks[at].text.startswith(openings)), tail)
        zone_ends = {zone: body.system_start + index for index, zone in enumerate(self.zones)}
        previous = () if self.continues else self._earlier_ends(chain, cache, body.messages_start, tail)
        return Landmarks(body.last_tool, zone_ends, previous, None if head_only else tail)

    def _earlier_ends(self, chain: Chain, cache: Cache, start: int, tail: int) -> tuple[int, ...]:
        """The ends of the last unanswered request, which may never have arrived, and of the last answered one.

        What this request itself would store is passed over, so that its retry has the same markers.
        """
        blocks = chain.blocks
        back = range(marker_place(chain, tail, self.profile) or 0, start, -1)
        reply = next((at for at in back if blocks[at].role == "assistant" != blocks[at - 1].role), start)
        reply_end = next((at for at in back if blocks[at].role == "assistant"), start - 1)
        # A paused turn was sent again, so an answered request can end inside the reply.
        ends = [*cache.stored(chain, (at for at in range(back.start - 1, reply - 1, -1) if not blocks[at].ttl))]
        unanswered = next((at for at in ends if at > reply_end), -1)
        paused = (at for at in ends if at <= reply_end)
        # An entry may be forgotten here and alive there: the last request then ended before the last reply.
        before_reply = next(cache.stored(chain, range(reply - 1, start - 1, -1)), reply - 1)
        found = [unanswered, next(paused, None) or before_reply]
        if not self.profile.marks_tool_use:  # an unanswered request's marker, too, can have stepped back into the reply
            found.append(before_reply)
        return tuple(at for at in found if at >= start)

    def _head_marks(self, landmarks: Landmarks) -> dict[int, str]:
        """The caller's markers on tools and on its system prompt, at the places that stand for theirs."""
        ends, marker = landmarks.zone_ends, self.reading.toolset.marker
        marks = {ends[zone]: ttl for zone, ttl in self.reading.system_marks.items() if zone in ends}
        if marker and landmarks.last_tool and (self.profile.marks_tools or not self.profile.markers):
            marks[landmarks.last_tool] = marker
        elif marker:
            self.events.append(Event("tools", "This route takes no marker on tools; the one after zone 1 covers them."))
        return marks

    def _check(self, chain: Chain, marks: Mapping[int, str], strict: bool) -> None:
        match = self.telling.match
        start = match.common if match and not self.continues else 0
        unanswered = self.reading.unanswered(start)
        missing = (
            f"the tool call {', '.join(unanswered)} has no result; add one for each call, even if only 'cancelled'"
        )
        if unanswered and self.memory.is_fork:
            raise RequestError(f"This fork cannot go on: {missing}.")
        faults = [
            *(
                f"{fault} (repaired)"
                for fault in marker_violations(
                    chain, marks, self.reading.parts.automatic_under(self.profile), self.profile
                )
            ),
            *self.reading.faults(start),
            *[missing] * bool(unanswered),
        ]
        if faults and strict:
            raise RequestError(f"The request breaks a rule of the provider: {faults[0].removesuffix(' (repaired)')}.")
        self.events += [Event("violation", f"The request breaks a rule of the provider: {fault}.") for fault in faults]

    def _edits(self, chain: Chain, own: Mapping[int, str], marks: Mapping[int, str]) -> dict[int, str | None]:
        # A tool result or a document may hold several markers, so it is rewritten to hold the one that was counted.
        counted = self.profile.markers and self.profile.cache == "breakpoints"
        return {
            at: marks.get(at)
            for at in own.keys() | marks.keys()
            if marks.get(at) != own.get(at) or (counted and chain.blocks[at].kind in ("result", "media", "other"))
        }

    def _serve(
        self, cache: Cache, chain: Chain, landmarks: Landmarks, marks: Mapping[int, str], steps: tuple[Step, ...]
    ) -> Outcome:
        profile, last = self.profile, len(chain.blocks) - 1
        if self.continues:
            head_end = next(
                (at - 1 for at, block in enumerate(chain.blocks) if block.role in ("user", "assistant")), last
            )
            held = steps[-2].receipt.tokens if len(steps) > 1 and not self.telling.expired else 0
            return Outcome(head_end if held else -1, held or None, {last: profile.lifetimes[0].name}, None)
        if profile.markers:
            return cache.serve(chain, marks, profile, self.now)
        ends = [last] if profile.cache != "prefix" else [*landmarks.zone_ends.values(), landmarks.tail or last, last]
        return cache.serve(chain, dict.fromkeys(ends, profile.lifetimes[0].name), profile, self.now, automatic=True)

    def _ping_delays(
        self, prepared: Json, chain: Chain, marks: Mapping[int, str], lifetime: Lifetime, cache: Cache
    ) -> list[float]:
        """Plan keep-alives, and count on their renewing the tail."""
        if not (self.options.keepalive and marks and not self.continues and self.wire.ping(prepared, self.profile)):
            return []
        tail = max(marks)
        if (entry := cache.entries.get(chain.keys[tail])) is None:
            return []
        outliving = max((at for at in marks if self.profile.lifetime(marks[at]).seconds > lifetime.seconds), default=-1)
        delays = ping_delays(chain.tokens(), chain.tokens(tail) - chain.tokens(outliving), lifetime, self.profile)
        cache.entries[chain.keys[tail]] = entry._replace(expires=entry.expires + max(delays, default=0))
        return delays

    def _contained_line(self, line: Line) -> Line | None:
        match = self.telling.match
        if match is None or not self.telling.keeps_head or match.line.digests != line.digests:
            return None
        old = match.line.steps
        is_whole = match.common == len(match.line.keys) and len(line.steps) >= len(old)
        if self.continues:  # a branch that says the same is still another reply, with another id
            is_whole = is_whole and line.steps[len(old) - 1] is old[-1]
        return match.line if is_whole and line.steps[len(old) - 1] == old[-1] else None

    def _cause(self, line: Line, outcome: Outcome) -> Cause | None:
        match = self.telling.match
        if match is None:
            is_side_call = not line.tools and all(turn.role != "assistant" for turn in self.reading.history.turns)
            return "messages_changed" if self.memory.lines and not is_side_call else None
        if self.telling.expired:
            return "expired"
        for cause, before, now in zip(_CHANGES, match.line.digests, line.digests, strict=True):
            if before != now:
                return cause
        edited = match.common < min(len(match.line.keys), self.reading.anchor - 1) and not self.continues
        lost_notes = not self.telling.keeps_head and any(step.note for step in match.steps)
        if edited and self._holds_our_note(match):
            advice = "Keep your own history, not what prepare() returned."
            self.events.append(Event("violation", f"The history holds one of warmprompt's notes. {advice}"))
        thinking_went = any(event.kind == "thinking" for event in self.events)
        return "messages_changed" if edited or lost_notes or thinking_went else outcome.cause

    def _holds_our_note(self, match: Match) -> bool:
        notes = tuple(joined(step.note, match.line.head) for step in match.line.steps if step.note)
        turns = self.reading.history.turns[match.common : match.common + 2]
        return any(block.text.endswith(notes) for turn in turns for block in turn.blocks)


def _seconds(lifetime: Lifetime) -> float:
    return lifetime.seconds
