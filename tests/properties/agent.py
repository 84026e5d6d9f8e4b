"""An application that talks to a model, with every request that it sends put before the oracle."""

import copy
import json
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from typing import NamedTuple

from properties import oracle
from properties.dialects import PIXEL, Markers, Reply
from properties.targets import DIALECTS, Model, Target
from properties.view import View, split
from properties.world import Context, Spec, World, callers_system

from warmprompt import Conversation, Prompt
from warmprompt.habits.table import Habits

_SHORTEST_LIFETIME = 300
#: After one of these, a history may be thought not to come back.
_EDITS = ("edit", "tool change", "model switch", "side call", "cancelled call")
_FORCED = ("only the head can", "got no reply", "superseded text had grown", "reordered again", "changed places")


def resorted(data):
    return json.loads(json.dumps(data, sort_keys=True))


def history_of(view):
    """The caller's messages, whatever the order of their keys."""
    return tuple(item if item.kind == "text" else _with_sorted_keys(item.body) for item in view.messages)


@cache
def _with_sorted_keys(text):
    return json.dumps(json.loads(text), sort_keys=True)


@dataclass
class Provider:
    """What all the agents of one run share."""

    target: Target
    world: World = field(default_factory=World)
    now: float = 1000.0
    numbers: count = field(default_factory=count)
    bindings: dict = field(default_factory=dict)  # by signature
    thinkers: dict = field(default_factory=dict)  # the model that made each signature, where that can be known
    edited: set = field(default_factory=set)  # replies
    stored: set = field(default_factory=set)  # prefixes
    attempts: Counter = field(default_factory=Counter)  # by history
    rebuilt: set = field(default_factory=set)  # the histories that got a new head
    seen: Counter = field(default_factory=Counter)  # what has really happened


class Sent(NamedTuple):
    asked: View
    view: View
    model: Model
    now: float
    epoch: int
    values: dict
    specs: tuple[Spec, ...]
    delayed: set  # the names of the sections that wait


def callers_texts(sent):
    return {name: text for name, text in sent.values.items() if name.startswith("system")}


class Entry(NamedTuple):
    """A user's turn or a reply, as the messages that it is made of."""

    role: str
    messages: list
    reply: Reply = Reply()
    answers: Sent | None = None
    recorded: bool = False


@dataclass
class Agent:
    provider: Provider
    specs: tuple[Spec, ...]
    context: Context
    chat: Conversation
    twin: Conversation  # dumped and resumed before every request
    model: Model
    tools: tuple[str, ...] = ()
    system: int | None = None
    markers: Markers = field(default_factory=Markers)
    history: list[Entry] = field(default_factory=list)
    twin_habits: Habits = field(default_factory=Habits)  # shared as those of `chat` are
    epoch: int = 0  # goes up whenever the prefix was given up with a right to
    snapshots: dict = field(default_factory=dict)  # the values that a snapshot may have
    dropped: set = field(default_factory=set)  # signatures
    strangers: frozenset = frozenset()
    has_lost_state: bool = False
    last_bytes: str = ""

    @property
    def dialect(self):
        return DIALECTS[self.provider.target.api]

    def new_prompt(self):
        return Prompt(map(self.provider.world.section, self.specs))

    def resume_twin(self):
        prompt = self.new_prompt()
        prompt._habits = self.twin_habits
        self.twin = prompt.resume(resorted(self.twin.dump()), context=self.context)

    def branch(self, **changes):
        history = [entry._replace(messages=copy.deepcopy(entry.messages)) for entry in self.history]
        return replace(self, history=history, **changes)

    def request(self, prefill=None):
        messages = [message for entry in self.history for message in entry.messages]
        if self.markers.tail and self.history[-1].role == "user":
            messages[-1] = self.dialect.marked(messages[-1], self.markers.tail)
        messages += [self.dialect.said("assistant", prefill)] if prefill else []
        system = "\n\n".join(callers_system(self.context.user, self.system).values())
        request = self.dialect.request(self.model.name, self.tools, system, messages, self.markers)
        return request | {"novel_option": {"z": 1, "a": 2}}

    def preview(self):
        state = json.dumps(self.chat.dump())
        prepared = self.chat.prepare(self.request(), now=self.provider.now, commit=False)
        assert json.dumps(self.chat.dump()) == state, "commit=False changed the conversation"
        return json.dumps(prepared)

    def send(self, prefill=None):
        request, now, target = self.request(prefill), self.provider.now, self.provider.target
        original = json.dumps(request)
        prepared = self.chat.prepare(request, now=now)
        self.last_bytes = json.dumps(prepared)
        assert json.dumps(request) == original, "the caller's request was changed"
        assert prepared["novel_option"] == request["novel_option"]
        assert not any(user in self.last_bytes for user in self.strangers), "another conversation's text"
        self.resume_twin()
        assert json.dumps(self.twin.prepare(json.loads(original), now=now)) == self.last_bytes, "other bytes on resume"

        events = self.chat.layout().events
        view, asked = self.dialect.view(prepared), self.dialect.view(request)
        delayed = {event.section for event in events if event.kind == "delayed"}
        sent = Sent(asked, view, self.model, now, self.epoch, self._values(), self.specs, delayed)
        if self.model.markers or not (asked.marks or asked.automatic):
            oracle.check_markers(view, self.model, target.route)
        oracle.check_order(view, self.model, target.api)
        oracle.check_nothing_is_lost(view, asked)
        self._check_beliefs(sent, delayed)
        kinds = {event.kind: event.message for event in events}
        self._check_thinking(sent, kinds)
        self._check_prefix(sent, kinds)
        self._count(view, kinds, prefill)
        self.provider.stored |= oracle.stored_by(view)
        if prefill:
            sent = sent._replace(
                view=replace(view, items=view.items[:-1]), asked=replace(asked, items=asked.items[:-1])
            )
        self.provider.attempts[history_of(sent.asked)] += 1
        return sent._replace(epoch=self.epoch)

    def receive(self, sent, reply, form, *, record):
        messages = self.dialect.replied(reply, form)
        if reply.signature:
            own = self.dialect.view(self.dialect.request(self.model.name, (), "", messages, Markers())).items
            at = next(at for at, item in enumerate(own) if item.kind == "thinking")
            self.provider.bindings[reply.signature] = oracle.Binding.after(sent.view.items + own[:at])
            # An unrecorded reply to a history that was sent twice cannot be told from the other attempt's.
            is_known = record or self.provider.attempts[history_of(sent.asked)] <= 1
            self.provider.thinkers[reply.signature] = self.model if is_known else None
        if record:
            for chat in (self.chat, self.twin):
                chat.record(self.dialect.response(messages))
        self.history.append(Entry("assistant", messages, reply, sent, record))

    def _count(self, view, events, prefill):
        contents = [m.get(self.dialect.content_key) for entry in self.history for m in entry.messages]
        happened = {
            "request": True,
            "prefill": prefill,
            "string content": any(isinstance(content, str) for content in contents),
            "block content": any(isinstance(content, list) for content in contents),
            "image": PIXEL in self.last_bytes,
            "thinking": any(item.kind == "thinking" for item in view.items),
            "thinking removed": "thinking" in events,
            "note": any(item.kind == "envelope" and item.body.kind != "section" for item in split(view.messages)),
            "delayed note": "delayed" in events,
            "rebuild": "rebuild" in events,
        }
        self.provider.seen.update(name for name, did in happened.items() if did)

    def _values(self):
        values = callers_system(self.context.user, self.system)
        for spec in self.specs:
            content = self.provider.world.content(spec, self.context)
            parts = content if isinstance(content, dict) else {None: content}
            values |= {f"{spec.name}:{part}" if part else spec.name: text for part, text in parts.items() if text}
            if spec.kind == "snapshot":
                self.snapshots.setdefault(spec.name, set()).add(content)
        return values

    def _is_mid_turn(self):
        """Whether text at the end of the history would be refused, or hide the model's reasoning."""
        reply = next((entry.reply for entry in reversed(self.history) if entry.role == "assistant"), Reply())
        return self.history[-1].role == "assistant" or reply.server_call or (reply.calls and self.model.hides)

    def _check_beliefs(self, sent, delayed):
        assert not delayed or self._is_mid_turn(), "a note waits though it is legal"
        told = oracle.with_moved_lines_back(oracle.beliefs(sent.view))
        for name in (told.keys() | sent.values.keys() | self.snapshots.keys()) - delayed:
            right = self.snapshots.get(name, [sent.values.get(name)])
            is_right = any(text and told[name].matches(text) for text in right) if name in told else None in right
            assert is_right, f"the model takes {name} to be {told.get(name)}, not {right}"
        specs = {spec.name: spec for spec in self.specs}
        for note in (item.body for item in split(sent.view.items) if item.kind == "envelope"):
            if spec := specs.get(note.name):
                assert note.trusted == spec.trusted
                assert spec.delivery != "rewrite" or note.text == sent.values.get(note.name), "revoked text is in view"

    def _check_thinking(self, sent, events):
        given, kept = ([item.ref for item in view.items if item.kind == "thinking"] for view in (sent.asked, sent.view))
        gone, bindings = [each for each in given if each not in kept], self.provider.bindings
        assert kept == [each for each in given if each in kept], "thinking was added or moved"
        # With its state lost, a request that goes as written is as good as the application's own.
        has_callers_head = sent.view.having("head") == sent.asked.having("head")
        if self.model.binds and not (self.has_lost_state and (has_callers_head or not self.specs)):
            assert not oracle.stale_thinking(sent.view.items, bindings), "thinking under another prefix"
        if not set(gone) <= self.dropped:
            assert self.model.binds, "this model takes any thinking"
            assert "thinking" in events, "thinking was removed silently"
            for signature in set(gone) - self.dropped:
                if self.provider.thinkers[signature] == self.model:
                    restored = oracle.with_thinking(sent.view, sent.asked, signature)
                    assert oracle.stale_thinking(restored, bindings), "thinking was removed without need"
            self.dropped.update(gone)

    def _check_rebuild(self, sent, before, reason):
        """A head is given up for a change or for a lost cache, and its thinking only for the sake of meaning."""
        is_cold = sent.now - before.now > _SHORTEST_LIFETIME
        was_delayed = bool(before.delayed)
        is_forced = any(words in reason for words in _FORCED)
        is_forced |= "continues no earlier" in reason and callers_texts(sent) != callers_texts(before)
        # What Gemini's `record` is given may be one chunk, so two attempts cannot be told apart by their replies.
        is_in_doubt = self.provider.target.api == "gemini" and self.provider.attempts[history_of(before.asked)] > 1
        is_forced |= "continues no earlier" in reason and is_in_doubt
        has_changed = sent.values != before.values or sent.specs != before.specs
        assert is_cold or is_forced or was_delayed or has_changed, f"a needless rebuild: {reason}"
        kept = {item.ref for item in sent.view.items if item.kind == "thinking"}
        is_lost = any(item.kind == "thinking" and item.ref not in kept for item in before.view.items)
        assert is_forced or not is_lost, f"a rebuild that costs the thinking: {reason}"

    def _was_rebuilt_since(self, before, sent):
        """Whether a side call or an attempt in between got a new head for this history, which may go on under that."""
        history = history_of(sent.asked)
        lengths = range(len(before.asked.messages) + 1, len(history) + 1)
        return any(history[:length] in self.provider.rebuilt for length in lengths)

    def _returns_to_an_earlier_prompt(self, before, sent):
        """Whether the caller's prompt has changed back, so that the head which it had then may serve again."""
        earlier = [callers_texts(entry.answers) for entry in self.history if entry.answers]
        return callers_texts(sent) != callers_texts(before) and callers_texts(sent) in earlier

    def _check_prefix(self, sent, events):
        """Against the request that the newest reply answered."""
        reply = next((entry for entry in reversed(self.history) if entry.role == "assistant"), None)
        before = reply and reply.answers

        def tools(view):
            return {tool.ref for tool in view.having("tools")}

        continues = (
            before is not None
            and (before.model, before.epoch, tools(before.asked)) == (sent.model, sent.epoch, tools(sent.asked))
            and before.values.get("system") == sent.values.get("system")  # or it may be another agent's prompt
            and reply.reply not in self.provider.edited
            and (reply.recorded or self.provider.attempts[history_of(before.asked)] == 1)
            and history_of(sent.asked)[: len(before.asked.messages)] == history_of(before.asked)
        )
        if not continues or (before.values.get("grant") != sent.values.get("grant")):
            self.epoch += 1
            self.provider.seen["edit"] += any(entry.role == "assistant" for entry in self.history) or self.epoch > 1
        elif "rebuild" in events:
            self._check_rebuild(sent, before, events["rebuild"])
            self.provider.rebuilt.add(history_of(sent.asked))
            self.epoch += 1
        elif self._was_rebuilt_since(before, sent) or self._returns_to_an_earlier_prompt(before, sent):
            self.epoch += 1
        else:
            passing = {"system", *(spec.name for spec in before.specs if spec.delivery in ("auto", "latest"))}
            items, now = (
                [i for i in oracle.without_stand_ins(view.items) if i.kind != "thinking" or i.ref not in self.dropped]
                for view in (before.view, sent.view)
            )
            if self._is_mid_turn() and (sent.model.hides or sent.values != before.values):
                return  # latest-only text stands at an earlier place
            oracle.check_prefix(items, now, set() if sent.model.whole else passing)
            self.provider.seen["prefix kept"] += 1
            if sent.model.markers and sent.now - before.now < _SHORTEST_LIFETIME:
                oracle.check_reach(before.view, sent.view, sent.model, self.provider.stored)
                if not any(self.provider.seen[event] for event in _EDITS):
                    oracle.check_tail(sent.view, sent.model)
