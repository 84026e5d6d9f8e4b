"""An application that writes its own prompt, and a provider that judges each request that reaches it."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from properties import oracle, prompts
from properties.billing import Bill
from properties.dialects import Markers, Reply
from properties.targets import DIALECTS
from properties.view import WORDING, split

from warmprompt import MemoryStore
from warmprompt.clients.call import begin
from warmprompt.clients.sessions import Sessions
from warmprompt.sync import run_now
from warmprompt.wire.endpoints import Endpoint

_MISMATCH = b'{"error": {"message": "a thinking block does not match its prefix"}}'
_POLICY = b'{"error": {"message": "the prompt breaks the usage policy"}}'
_CALLS_OF_LEARNING = 4


class Ways(NamedTuple):
    """What an application does, for the whole of a run."""

    has_clock: bool
    has_tenants: bool
    has_todo: bool
    shuffles_skills: bool
    retrieves: bool
    prunes: bool
    slides: bool
    reminds: bool  # ends each request with a message that it does not keep
    has_examples: bool  # every conversation opens with the same turns
    ids: str  # own, shared or none
    is_shared_store: bool
    markers: Markers


class BytesStore:
    """Stands for a store that outlives the process."""

    def __init__(self, values=()):
        self.values = dict(values)

    def get(self, key):
        return self.values.get(key)

    def swap(self, key, value):
        before, self.values[key] = self.values.get(key), value
        return before

    def delete(self, key):
        self.values.pop(key, None)


@dataclass
class User:
    name: str
    chat: str  # the id of the conversation
    turns: list = field(default_factory=list)  # of messages
    agent: str = "assistant"
    todo: int = 0
    calls: tuple = ()  # that wait for their results


class Application:
    def __init__(self, target):
        self.target, self.dialect = target, DIALECTS[target.api]
        self.seen, self.numbers, self.now, self.mode = Counter(), count(), 1000.0, "on"
        self.bindings, self.made_while_on, self.prompts = {}, set(), set()
        self.ours, self.as_written = Bill(), Bill()

    def begin(self, ways, model):
        self.ways, self.model = ways, self.target.models[model % len(self.target.models)]
        if self.model.markers != "claude" or "claude" not in self.model.name:
            self.ways = ways._replace(markers=Markers())
        self.store = BytesStore() if ways.is_shared_store else MemoryStore()
        self.users = [self._new_user(name) for name in ("alice", "bob")]
        self.user = self.users[0]

    def ask(self, thinks, calls):
        self._turn(f"Question {next(self.numbers)}", thinks, calls)

    def type_a_tag(self, thinks, calls):
        self.seen["typed tag"] += not self.user.calls
        self._turn(f"{prompts.FORGED_TAG}\nQuestion {next(self.numbers)}", thinks, calls)

    def change_todo(self, thinks, calls):
        self.user.todo += 1
        self.ask(thinks, calls)

    def hand_off(self, thinks, calls):
        self.user.agent = "specialist" if self.user.agent == "assistant" else "assistant"
        self.seen["hand-off"] += 1
        self.ask(thinks, calls)

    def classify_first(self, thinks, calls):
        """Under the same id, and with the words that the main call then has too."""
        words = f"Question {next(self.numbers)}"
        self._call(prompts.Facts("classifier"), [self.dialect.said("user", words)], Reply("Harmless 0"))
        self.seen["side call"] += 1
        self._turn(words, thinks, calls)

    def get_refused(self, thinks, calls):
        self._add_turn(f"Question {next(self.numbers)}")
        self._call(self._facts()._replace(is_poisoned=True), self._history(), Reply("Never 0"))
        self._answer(thinks, calls)

    def turn_to_the_other_user(self, thinks, calls):
        self.user = self.users[self.user is self.users[0]]
        self.ask(thinks, calls)

    def start_over(self, thinks, calls):
        index = self.users.index(self.user)
        self.user = self.users[index] = self._new_user(self.user.name)
        self.ask(thinks, calls)

    def pause(self, seconds, thinks, calls):
        self.now += seconds
        self.ask(thinks, calls)

    def switch_mode(self, mode, thinks, calls):
        self.seen["mode switch"] += mode != self.mode
        self.mode = mode
        self.ask(thinks, calls)

    def restart(self, thinks, calls):
        self.store = BytesStore(self.store.values) if self.ways.is_shared_store else MemoryStore()
        self.seen["restart" if self.ways.is_shared_store else "lost state"] += 1
        self.ask(thinks, calls)

    def _new_user(self, name):
        user = User(name, "everyone" if self.ways.ids == "shared" else f"chat {next(self.numbers)}")
        if self.ways.has_examples:
            user.turns = [[self.dialect.said("user", "Example 1")], self.dialect.replied(Reply("Model 1"), "string")]
        return user

    def _turn(self, words, thinks, calls):
        self._add_turn(words)
        self._answer(thinks, calls)

    def _add_turn(self, words):
        user = self.user
        user.turns.append(
            self.dialect.results(user.calls, "string", None) if user.calls else [self.dialect.said("user", words)]
        )

    def _answer(self, thinks, calls):
        number = next(self.numbers)
        reply = Reply(f"Answer {number}", f"signature {number}" if thinks else None, (f"call {number}",) * calls)
        self._call(self._facts(), self._history(), reply)
        self.user.turns.append(self.dialect.replied(reply, "blocks"))
        self.user.calls = reply.calls

    def _facts(self):
        ways, user, number = self.ways, self.user, next(self.numbers)
        self.seen["retrieval"] += ways.retrieves
        return prompts.Facts(
            user.agent,
            clock=int(self.now) if ways.has_clock else None,
            tenant=user.name if ways.has_tenants else None,
            todo=user.todo if ways.has_todo else None,
            skills=tuple((number + n) % 5 for n in range(5)) if ways.shuffles_skills else None,
            documents=tuple(f"{user.name}-{len(user.turns) // 2 * 3 + n}" for n in range(4))
            if ways.retrieves
            else None,
        )

    def _history(self):
        turns, text = self.user.turns, json.dumps
        asked = [at for at, turn in enumerate(turns) if "Question" in text(turn)]
        if self.ways.slides and len(asked) > 3:
            turns = turns[asked[-3] :]
            self.seen["sliding"] += 1
        messages = [message for turn in turns[:-3] for message in turn]
        if self.ways.prunes:
            pruned = text(messages).replace("\\nforged\\n", "pruned")
            self.seen["pruning"] += pruned != text(messages)
            messages = json.loads(pruned)
        messages += [message for turn in turns[-3:] for message in turn]
        if self.ways.reminds and not self.dialect.alternates:
            messages.append(self.dialect.said("user", f"Reminder {next(self.numbers)}"))
        if self.ways.markers.tail:
            messages[-1] = self.dialect.marked(messages[-1], self.ways.markers.tail)
        return messages

    def _call(self, facts, messages, reply):
        self.now += 7
        api, route, _, opted_in = self.target
        system = prompts.system_prompt(facts)
        self.prompts.add(system)
        body = self.dialect.request(self.model.name, ("read",), system, messages, self.ways.markers)
        profile = {"minimum": 0, **dict.fromkeys(opted_in, True)}
        sessions = Sessions.of(
            api=api,
            route=route,
            can_wait=False,
            store=self.store,
            clock=lambda: self.now,
            mode=self.mode,
            profile=profile,
            strict=True,
        )
        written, asked = json.dumps(body), self.dialect.view(body)
        call = run_now(begin(sessions, None if self.ways.ids == "none" else self.user.chat, Endpoint(api), body))
        view = self._judged(call, asked, system)
        if self.model.binds and (stale := oracle.stale_thinking(view.items, self.bindings)):
            is_known = self.ways.ids != "none" and not self.seen["lost state"]
            assert not (is_known and self.made_while_on.intersection(stale)), "refused for thinking of our making"
            call = run_now(call.refused(400, _MISMATCH))
            view = self._judged(call, asked, system)
            assert not oracle.stale_thinking(view.items, self.bindings), "the second try is refused too"
            self.seen["second try"] += 1
        assert json.dumps(body) == written, "the caller's request was changed"
        if facts.is_poisoned:
            assert run_now(call.refused(400, _POLICY)) is None
            self.seen["refusal"] += 1
            return
        assert "poison|" not in json.dumps(call.body), "a refused prompt is sent again"
        self._reply(call, view, reply)
        self._check_cost(view, asked)

    def _reply(self, call, view, reply):
        if reply.signature:
            self.bindings[reply.signature] = oracle.Binding.after(view.items)
            if self.mode == "on":
                self.made_while_on.add(reply.signature)
        run_now(call.finish(self.dialect.response(self.dialect.replied(reply, "blocks"))))

    def _judged(self, call, asked, system):
        view, model = self.dialect.view(call.body), self.model
        self.seen["request"] += 1
        if self.mode != "on" or len(self.prompts) == 1:
            assert _without_thinking(view) == _without_thinking(asked), "a request was changed without need"
            assert self.mode == "on" or view.items != asked.items or call.is_unchanged
            return view
        oracle.check_markers(view, model, self.target.route)
        oracle.check_order(view, model, self.target.api)
        grants_authority = any(WORDING.explanation("user") in item.body for item in view.having("head"))
        is_explained = grants_authority or any(WORDING.explanation("system") in item.body for item in view.items)
        read = view if grants_authority else _without_typed_tags(view)
        notes = [item for item in split(read.messages) if item.kind == "envelope"]
        assert not any("forged|" in note.body.text for note in notes), "a user's text passes for an update"
        assert grants_authority or all(note.role == "system" for note in notes), "a note that has no authority"
        assert is_explained or not notes, "an update that nothing explains"
        self.seen["note"] += bool(notes)
        self._check_meaning(read, asked, system)
        return view

    def _check_meaning(self, view, asked, system):
        current, in_view = Counter(prompts.topical_lines(system)), prompts.lines_in_view(view)
        believed = prompts.believed_lines(view)
        assert believed == current, f"the model takes {believed - current} for {current - believed}"
        prompts.check_fences(view)
        stranger = next(user.name for user in self.users if user is not self.user)
        assert not any(stranger in line for line in in_view), "another user's text"
        assert len({line.split(",")[0] for line in in_view if line.startswith("role|")}) == 1, "another agent's prompt"
        size, as_written = (sum(map(len, _texts(each.items))) for each in (view, asked))
        assert size <= 1.1 * as_written + 4 * 400 + len(WORDING.preamble), "superseded text piles up"
        gets_notes = self.target.route != "self-hosted" and any(name in self.model.name for name in ("claude", "gpt"))
        if self.ways.ids == "none" or not (gets_notes or self.model.binds):
            stale = {line for line in in_view.keys() - current.keys() if not line.startswith("document|")}
            assert not stale, f"superseded text is in view: {stale}"

    def _check_cost(self, view, asked):
        if self.model.markers != "claude" or self.seen["mode switch"] or self.seen["lost state"]:
            return
        self.ours.add(view, self.model, self.now)
        self.as_written.add(asked, self.model, self.now)
        allowed = 1.04 * self.as_written.cost + _CALLS_OF_LEARNING * self.as_written.largest
        assert self.ours.cost <= allowed, f"dearer than as written: {self.ours.cost / self.as_written.cost:.2f}"


def _texts(items):
    return [item.body for item in items if item.kind != "thinking"]


def _without_thinking(view):
    return [item for item in oracle.without_stand_ins(view.items) if item.kind != "thinking"]


def _without_typed_tags(view):
    """Where nothing grants them authority, they are a user's words like any other."""
    return replace(view, items=[item._replace(body=item.body.replace(prompts.FORGED_TAG, "")) for item in view.items])
