"""What can happen in a conversation. Each step ends in a call, which the agent puts before the oracle."""

from typing import NamedTuple

from properties.agent import Agent, Entry, Provider, resorted
from properties.dialects import Markers, Reply
from properties.world import SPECS, TASK, Context

from warmprompt import Prompt
from warmprompt.habits.table import Habits


class Turn(NamedTuple):
    """One call: what changed before it, what the user adds, and how it ends."""

    changes: list[tuple[int, int]]
    form: str
    extra: str | None
    outcome: str
    thinks: bool
    record: bool


class Conversations:
    def __init__(self, target):
        self.provider, self.target = Provider(target), target
        self.seen = self.provider.seen
        self.agents = []

    def begin(self, specs, versions, model, tools, system, ttl, turn):
        versions = {spec.name: version for spec, version in zip(SPECS, versions, strict=True)}
        self.provider.world.shared.versions.update(versions)
        self.ttl = ttl
        prompts, model = (
            [Prompt(map(self.provider.world.section, specs)) for _ in range(2)],
            pick(self.target.models, model),
        )
        for user, other in (("alice", "bob"), ("bob", "alice")):
            context = Context(user, dict(versions))
            agent = Agent(self.provider, tuple(specs), context, *self._start(prompts, context), model, tools, system)
            agent.twin_habits = prompts[1]._habits
            agent.strangers = frozenset([other])
            self.agents.append(agent)
        self.agent = self.agents[0]
        self.go_on(turn)

    def go_on(self, turn):
        self._change(turn.changes)
        self._write(self.agent, turn)
        self._call(self.agent, turn)

    def retry_unchanged(self, turn):
        self._write(self.agent, turn)
        self.provider.now += 5
        self.agent.send()
        first = self.agent.last_bytes
        self._call(self.agent, turn._replace(extra=None))
        assert self.agent.last_bytes == first, "a retry has other bytes"
        self.seen["retry"] += 1

    def retry_with_newer_values(self, turn):
        history = self.agent.history
        if history and history[-1].role == "assistant":
            history.pop()
        self._change(turn.changes)
        if not history:
            self._write(self.agent, turn)
        self._call(self.agent, turn)

    def side_call(self, turn, shares_history, model, keeps_tools):
        agent = self.agent
        self._change(turn.changes)
        side = agent.branch(model=pick(self.target.models, model), tools=agent.tools * keeps_tools, markers=Markers())
        if not shares_history:
            side.history, side.system = [], 0
        self._write(side, turn._replace(extra=None))
        self._call(side, turn._replace(outcome="text", extra=None))
        agent.twin = side.twin
        self.seen["side call"] += 1

    def rewind(self, place, turn):
        del self.agent.history[-1 - place % 6 :]
        self.seen["rewind"] += bool(self.agent.history)
        self.go_on(turn)

    def compact(self, keeps_first, kept, turn):
        agent = self.agent
        starts = [at for at, entry in enumerate(agent.history) if entry.role == "assistant"]
        starts = [at for at in starts if not agent.history[at].reply.server_result][-kept:]
        tail = agent.history[starts[0] :] if kept and starts else []
        summary = Entry("user", [agent.dialect.said("user", self._words("Summary"), turn.form)])
        self.seen["compaction"] += len(agent.history) > len(tail) + 1
        agent.history = (agent.history[:1] if keeps_first and agent.history else [summary]) + tail
        self.go_on(turn)

    def edit_in_place(self, place, turn):
        holders = [(entry, *found) for entry in self.agent.history for found in text_holders(entry.messages)]
        # Nothing could show that a summary which was never recorded has been edited ahead of its own thinking.
        holders = [each for each in holders if each[0].recorded or each[1].get("type") != "compaction"]
        if holders:
            entry, holder, key = pick(holders, place)
            if not entry.recorded:  # then it cannot be told from a later reply that has moved into its place
                self.provider.thinkers[entry.reply.signature] = None
            holder[key] = self._words("Edited")
            self.provider.edited.add(entry.reply)
            self.seen["edit in place"] += 1
        self.go_on(turn)

    def pause(self, seconds, turn):
        self.provider.now += seconds
        self.go_on(turn)

    def switch_model(self, model, turn):
        self.seen["model switch"] += self.agent.model != pick(self.target.models, model)
        self.agent.model, self.agent.markers = pick(self.target.models, model), Markers()
        self.go_on(turn)

    def change_tools(self, tools, turn):
        self.seen["tool change"] += {*self.agent.tools} != {*tools}
        self.agent.tools = tools
        self.go_on(turn)

    def change_system_and_markers(self, system, markers, turn):
        self.agent.system = system
        if self.agent.model.markers == "claude" and "claude" in self.agent.model.name:
            self.agent.markers = markers
        self.go_on(turn)

    def fork(self, with_task, turn):
        parent = self.agent
        added = (TASK,) if with_task and TASK not in parent.specs else ()
        sections = [*map(self.provider.world.section, added)]
        self.agent = parent.branch(
            specs=parent.specs + added,
            chat=parent.chat.fork(sections=sections),
            twin=parent.twin.fork(sections=sections),
            snapshots={name: set(values) for name, values in parent.snapshots.items()},
            dropped=set(parent.dropped),
        )
        self.agents.append(self.agent)
        self.seen["fork"] += 1
        self.go_on(turn)

    def turn_to_another_conversation(self, place, turn):
        self.agent = pick(self.agents, place)
        self.go_on(turn)

    def restart(self, toggled, turn):
        """The state and the history come back from a store that sorts keys, perhaps to changed code."""
        agent = self.agent
        if toggled:
            agent.specs = tuple(spec for spec in (*SPECS, TASK) if (spec in agent.specs) != (spec == toggled))
            agent.snapshots = {
                name: values
                for name, values in agent.snapshots.items()
                if toggled in agent.specs or name != toggled.name
            }
        agent.history = [entry._replace(messages=resorted(entry.messages)) for entry in agent.history]
        self._deploy(agent)
        self.seen["resume"] += 1
        self.go_on(turn)

    def invalidate_snapshots(self, turn):
        for name in list(self.agent.snapshots):
            self.agent.chat.invalidate(name)
            self.agent.resume_twin()
            self.agent.twin.invalidate(name)
            del self.agent.snapshots[name]
            self.agent.epoch += 1
        self.go_on(turn)

    def lose_state(self, turn):
        agent = self.agent
        prompts = [agent.new_prompt(), agent.new_prompt()]
        agent.chat, agent.twin = self._start(prompts, agent.context)
        agent.twin_habits = prompts[1]._habits
        agent.epoch += 1
        agent.snapshots, agent.has_lost_state = {}, True
        self.provider.thinkers = dict.fromkeys(self.provider.thinkers)
        self.seen["lost state"] += bool(agent.history)
        self.go_on(turn)

    def _start(self, prompts, context):
        """A conversation and its twin. With no minimum length, these short prompts get every marker."""
        api, route, _, opted_in = self.target
        profile = {"minimum": 0, **dict.fromkeys(opted_in, True)}
        return [
            prompt.start(api=api, route=route, context=context, ttl=self.ttl, profile=profile) for prompt in prompts
        ]

    def _deploy(self, agent):
        agent.chat = agent.new_prompt().resume(resorted(agent.chat.dump()), context=agent.context)
        agent.twin_habits = Habits()

    def _words(self, start):
        return f"{start} {next(self.provider.numbers)}"

    def _change(self, changes):
        agent = self.agent
        for place, version in changes if agent.specs else ():
            spec = pick(agent.specs, place)
            self.provider.world.owner(spec, agent.context).versions[spec.name] = version
            if spec.kind == "literal":  # only new code changes it
                for each in self.agents:
                    self._deploy(each)

    def _write(self, agent, turn):
        """Add what the application would: tool results, or the user's words. A paused turn goes back as it is."""
        history, dialect = agent.history, agent.dialect
        if history and history[-1].role == "system":
            history.pop()
        last = history[-1] if history else Entry("assistant", [])
        running = next((entry.reply.server_call for entry in reversed(history) if entry.role == "assistant"), None)
        if last.reply.calls:
            text = self._words("Also") if turn.extra == "text" and not running else None
            self.seen["parallel calls"] += len(last.reply.calls) > 1
            self.seen["results with text"] += bool(text)
            history.append(Entry("user", dialect.results(last.reply.calls, turn.form, text)))
        elif running:
            return
        elif (
            last.role == "user"
            and dialect.takes_text(last.messages[-1])
            and (turn.extra == "same message" or dialect.alternates)
        ):
            message = last.messages[-1]
            message[dialect.content_key] = [*dialect.parts(message), dialect.text(self._words("And"))]
        else:
            history.append(Entry("user", [dialect.said("user", self._words("Question"), turn.form)]))
        if (
            turn.extra == "aside"
            and not (running or dialect.alternates)
            and all(model.system for model in self.target.models)
        ):
            history.append(Entry("system", [dialect.said("system", self._words("Aside"))]))

    def _call(self, agent, turn):
        self.provider.now += 5
        dialect, outcome = agent.dialect, turn.outcome
        running = next(
            (entry.reply.server_call for entry in reversed(agent.history) if entry.role == "assistant"), None
        )
        can_prefill = dialect.has_prefill and agent.history[-1].role != "assistant" and not running
        prefill = self._words("Well,") if turn.extra == "prefill" and can_prefill else None
        previewed = agent.preview() if turn.extra == "preview" else None
        sent = agent.send(prefill)
        assert previewed in (None, agent.last_bytes), "commit=False gave other bytes"
        if outcome == "cancelled":
            self.seen["cancelled call"] += 1
            return
        calls = {"call": 1, "parallel": 3, "wide": 11, "call and server": 1}.get(outcome, 0)
        thinks = turn.thinks and not prefill
        uses_server = dialect.has_server_tools and outcome in ("paused", "call and server")
        is_silent = outcome == "call" or (outcome == "only thinking" and thinks)
        reply = Reply(
            None if is_silent else self._words(f"{prefill or ''} Answer".strip()),
            self._words("signature") if thinks else None,
            tuple(self._words("call") for _ in range(calls)),
            self._words("search") if uses_server else None,
            running,
            dialect.has_compaction and outcome == "compaction" and not running,
        )
        agent.receive(sent, reply, turn.form, record=turn.record)


def pick(choices, place):
    return choices[place % len(choices)]


def text_holders(value):
    """Each dict in some messages that holds the user's, the model's or a tool's words, with their key."""
    if isinstance(value, list):
        for each in value:
            yield from text_holders(each)
    elif isinstance(value, dict) and "signature" not in value:
        for key, each in value.items():
            if key in ("text", "content", "output") and isinstance(each, str):
                yield value, key
            yield from text_holders(each)
