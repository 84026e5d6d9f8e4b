"""Seeded traffic of common kinds of application, in a form that belongs to no API."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from random import Random
from typing import NamedTuple

from .filler import TOOLS, filler

SECONDS_BETWEEN_STARTS = 150  # of conversations, on average
WINDOW_MESSAGES, KEPT_RESULTS = 13, 4


class Message(NamedTuple):
    role: str  # user, assistant or tool
    text: str
    call_id: str = ""  # of the tool call that it makes or answers


class Call(NamedTuple):
    """One request, and the reply that it gets."""

    steady: Sequence[str]  # the first blocks of the system prompt, which the application knows to be worth a marker
    messages: Sequence[Message]
    reply: Message
    changing: str = ""  # the rest of the system prompt
    reminder: str = ""  # follows the last message, and is not kept in the history
    tools: Sequence[dict] = ()
    conversation: int = 0
    time: float = 0.0


#: Yields the calls of one conversation, which starts at the given time.
Conversation = Callable[[float], Iterator[Call]]


def chat(rng: Random, prompt: Sequence[str], now: float, turns: int) -> Iterator[Call]:
    """A person who answers after a pause with a median of 45 seconds. One pause in sixteen is over five minutes."""
    history: list[Message] = []
    for _ in range(turns):
        question = Message("user", filler(rng.randint(15, 120), rng))
        reply = Message("assistant", filler(rng.randint(80, 450), rng))
        yield Call(steady=prompt, messages=[*history, question], reply=reply, time=now)
        history += [question, reply]
        now += rng.lognormvariate(3.8, 1.25)


def tool_loop(rng: Random, prompt: Sequence[str], now: float, calls: int) -> Iterator[Call]:
    """An agent that calls a tool, but on one call in six answers, and waits for the person."""
    history = [Message("user", filler(80, rng))]
    for _ in range(calls):
        call_id = "" if rng.random() < 1 / 6 else f"call_{rng.getrandbits(48):x}"
        reply = Message("assistant", filler(rng.randint(20, 150), rng), call_id)
        yield Call(steady=prompt, messages=history, reply=reply, tools=TOOLS[:6], time=now)
        if call_id:
            history = [*history, reply, Message("tool", filler(rng.randint(100, 1200), rng), call_id)]
            now += rng.uniform(3, 25)
        else:
            history = [*history, reply, Message("user", filler(rng.randint(15, 120), rng))]
            now += rng.lognormvariate(4.5, 1.25)


def plain_chat(rng: Random) -> Conversation:
    prompt = [filler(1800, rng)]
    return lambda start: chat(rng, prompt, start, rng.randint(2, 18))


def clock(rng: Random) -> Conversation:
    """The time, to the second, stands in the middle of the prompt."""
    before, after = filler(1400, rng), filler(700, rng)

    def conversation(start: float) -> Iterator[Call]:
        for call in chat(rng, [before], start, rng.randint(2, 18)):
            minutes, seconds = divmod(int(call.time), 60)
            yield call._replace(
                changing=f"The time is {minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}.\n{after}"
            )

    return conversation


def passing_reminder(rng: Random) -> Conversation:
    prompt, reminder = [filler(1800, rng)], filler(90, rng)
    return lambda start: (call._replace(reminder=reminder) for call in chat(rng, prompt, start, rng.randint(2, 18)))


def retrieval(rng: Random) -> Conversation:
    """Each question puts four of 200 documents at the end of the prompt."""
    prompt = [filler(1400, rng)]
    documents = [
        f'<document id="{number}">\n{filler(rng.randint(150, 450), rng)}\n</document>' for number in range(200)
    ]

    def conversation(start: float) -> Iterator[Call]:
        for call in chat(rng, prompt, start, rng.randint(2, 18)):
            yield call._replace(changing="\n".join(["Answer from these documents:", *rng.sample(documents, 4)]))

    return conversation


def todo_list(rng: Random) -> Conversation:
    """An agent whose prompt ends in a list that changes on one call in five."""
    prompt = [filler(3000, rng)]

    def conversation(start: float) -> Iterator[Call]:
        todo = filler(60, rng)
        for call in tool_loop(rng, prompt, start, rng.randint(15, 50)):
            if rng.random() < 1 / 5:
                todo = filler(60, rng)
            yield call._replace(changing=f"# Todo\n{todo}")

    return conversation


def pruning(rng: Random) -> Conversation:
    """An agent that clears all but its last four tool results, on every call."""
    prompt = [filler(3000, rng)]

    def conversation(start: float) -> Iterator[Call]:
        for call in tool_loop(rng, prompt, start, rng.randint(15, 50)):
            old = [message for message in call.messages if message.role == "tool"][:-KEPT_RESULTS]
            pruned = [each._replace(text="[cleared]") if each in old else each for each in call.messages]
            yield call._replace(messages=pruned)

    return conversation


def sliding_window(rng: Random) -> Conversation:
    prompt = [filler(1800, rng)]

    def conversation(start: float) -> Iterator[Call]:
        for call in chat(rng, prompt, start, rng.randint(5, 35)):
            yield call._replace(messages=call.messages[-WINDOW_MESSAGES:])

    return conversation


def hand_offs(rng: Random) -> Conversation:
    """Three agents, each with its prompt and tools, share a history. One call in four goes to another."""
    agents = [([filler(rng.randint(1200, 2400), rng)], TOOLS[first : first + 3]) for first in (0, 3, 6)]

    def conversation(start: float) -> Iterator[Call]:
        agent = agents[0]
        for call in chat(rng, [], start, rng.randint(4, 20)):
            yield call._replace(steady=agent[0], tools=agent[1])
            if rng.random() < 1 / 4:
                agent = rng.choice([other for other in agents if other is not agent])

    return conversation


def single_calls(rng: Random) -> Conversation:
    """One document a call, under the same instructions."""
    prompt = [filler(2000, rng)]

    def conversation(start: float) -> Iterator[Call]:
        document = Message("user", filler(rng.randint(200, 2500), rng))
        yield Call(steady=prompt, messages=[document], reply=Message("assistant", filler(30, rng)), time=start)

    return conversation


def many_tenants(rng: Random) -> Conversation:
    """Short chats under a common prompt and the rules of one of 60 tenants, of whom a few bring most traffic."""
    common, rules = filler(1400, rng), [filler(rng.randint(300, 2000), rng) for _ in range(60)]

    def conversation(start: float) -> Iterator[Call]:
        [own] = rng.choices(rules, weights=[1 / rank for rank in range(1, len(rules) + 1)])
        return chat(rng, [common, own], start, rng.randint(1, 5))

    return conversation


APPLICATIONS: dict[str, Callable[[Random], Conversation]] = {
    "plain chat": plain_chat,
    "clock": clock,
    "passing reminder": passing_reminder,
    "retrieval": retrieval,
    "todo list": todo_list,
    "pruning": pruning,
    "sliding window": sliding_window,
    "hand-offs": hand_offs,
    "single calls": single_calls,
    "many tenants": many_tenants,
}


def traffic_of(name: str, calls: int, seed: int) -> list[Call]:
    """So many calls of an application, in the order of their times. Conversations overlap."""
    rng = Random(f"{name} {seed}")
    conversation = APPLICATIONS[name](rng)

    def endless() -> Iterator[Call]:
        start = 0.0
        for number in count():
            yield from (call._replace(conversation=number) for call in conversation(start))
            start += rng.expovariate(1 / SECONDS_BETWEEN_STARTS)

    return sorted(islice(endless(), calls), key=lambda call: call.time)
