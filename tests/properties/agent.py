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

_SHORTEST_LIFETIME = 300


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
    attempts: Counter = field(default_factory=Counter)  # by history
    seen: Counter = field(default_factory=Counter)  # what has really happened


class Sent(NamedTuple):
    asked: View
    view: View
    model: Model
    now: float
    epoch: int
    values: dict
    specs: tuple[Spec, ...]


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
    epoch: int = 0  # goes up whenever the prefix was given up with a right to
    snapshots: dict = field(default_factory=dict)  # the values that a snapshot may have
    dropped: set = field(default_factory=set)  # signatures
    strangers: frozenset = frozenset()
    last_bytes: str = ""

    @property
    def dialect(self):
        return DIALECTS[self.provider.target.api]

    def new_prompt(self):
        return Prompt(map(self.provider.world.section, self.specs))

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
        self.twin = self.new_prompt().resume(resorted(self.twin.dump()), context=self.context)
        assert json.dumps(self.twin.prepare(json.loads(original), now=now)) == self.last_bytes, "other bytes on resume"

        events = self.chat.layout().events
        view, asked = self.dialect.view(prepared), self.dialect.view(request)
        sent = Sent(asked, view, self.model, now, self.epoch, self._values(), self.specs)
        if self.model.markers or not (asked.marks or asked.automatic):
            oracle.check_markers(view, self.model, target.route)
        oracle.check_order(view, self.model, target.api)
        oracle.check_nothing_is_lost(view, asked)
        self._check_beliefs(sent, {event.section for event in events if event.kind == "delayed"})
        kinds = {event.kind for event in events}
        self._check_thinking(sent, kinds)
        self._check_prefix(sent, kinds)
        self._count(view, kinds, prefill)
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

    def _check_beliefs(self, sent, delayed):
        last = self.history[-1]
        if delayed:
            replies = [entry.reply for entry in self.history if entry.role == "assistant"]
            assert last.role == "assistant" or replies[-1].server_call, "a note waits though it is legal"
        told = oracle.beliefs(sent.view)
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
        gone, bindings = given[: len(given) - len(kept)], self.provider.bindings
        assert gone + kept == given, "thinking was removed from the middle"
        if self.model.binds:
            assert not oracle.stale_thinking(sent.view.items, bindings), "thinking under another prefix"
        if not set(gone) <= self.dropped:
            assert self.model.binds, "this model takes any thinking"
            assert "thinking" in events, "thinking was removed silently"
            if gone[-1] not in self.dropped and self.provider.thinkers[gone[-1]] == self.model:
                restored = oracle.with_thinking(sent.view, sent.asked, gone[-1])
                assert oracle.stale_thinking(restored, bindings), "thinking was removed without need"
            self.dropped.update(gone)

    def _check_prefix(self, sent, events):
        """Against the request that the newest reply answered."""
        before = next((entry.answers for entry in reversed(self.history) if entry.role == "assistant"), None)

        def tools(view):
            return {tool.ref for tool in view.having("tools")}

        continues = (
            before is not None
            and (before.model, before.epoch, tools(before.asked)) == (sent.model, sent.epoch, tools(sent.asked))
            and history_of(sent.asked)[: len(before.asked.messages)] == history_of(before.asked)
        )
        if not continues or (before.values.get("grant") != sent.values.get("grant")):
            self.epoch += 1
        elif "rebuild" in events:
            is_bound = sent.model.binds and any(i.kind == "thinking" for i in before.view.items)
            assert sent.now - before.now > _SHORTEST_LIFETIME, "a needless rebuild"
            assert not is_bound, "a rebuild that costs the thinking"
            self.epoch += 1
        else:
            is_local = self.provider.target.route == "self-hosted"
            passing = {s.name for s in before.specs if s.delivery == "latest" or (is_local and s.delivery == "auto")}
            items, now = (
                [i for i in oracle.without_stand_ins(view.items) if i.kind != "thinking" or i.ref not in self.dropped]
                for view in (before.view, sent.view)
            )
            oracle.check_prefix(items, now, set() if sent.model.binds or sent.model.whole else passing)
            self.provider.seen["prefix kept"] += 1
            # The caller's own markers may leave no slot.
            if sent.model.markers and len(sent.asked.marks) < 2:
                oracle.check_reach(before.view, sent.view, sent.model)
