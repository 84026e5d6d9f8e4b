"""What must hold of a prepared request, judged from its JSON alone."""

import json
from collections import Counter
from itertools import groupby, pairwise
from typing import NamedTuple

from properties.view import split

from warmprompt.wording import MOVED

_SECONDS = {"5m": 300, "1h": 3600}


def check_markers(view, model, route):
    if model.markers != "claude":
        assert {mark.ttl for mark in view.marks} <= ({"30m", "12h"} if model.markers else set()), "a foreign marker"
        return
    ttls = [mark.ttl for mark in view.marks] + ([view.automatic] if view.automatic else [])
    assert len(ttls) <= 4, "too many markers"
    assert all(_SECONDS[first] >= _SECONDS[second] for first, second in pairwise(ttls)), "lifetimes out of order"
    assert not any(mark.on.kind == "thinking" for mark in view.marks), "a marker on thinking"
    assert model.marks_results or not any(mark.on.kind in ("call", "result") for mark in view.marks), "on tool use"
    assert route != "gateway" or not any(mark.on.kind == "tool" for mark in view.marks), "a marker on tools"


def stored_by(view):
    """The prefixes that a request leaves in the cache."""
    return {hash(tuple(view.items[: mark.at + 1])) for mark in view.marks}


def check_reach(before, now, model, stored):
    """The entry that the earlier request wrote last can be found, or a longer one."""
    if not before.marks or now.items[: (last := before.marks[-1].at) + 1] != before.items[: last + 1]:
        return
    lookback = 20 if model.markers == "claude" else 1
    places = {at for mark in now.marks for at in range(max(last, mark.at - lookback + 1), mark.at + 1)}
    assert any(hash(tuple(now.items[: at + 1])) in stored for at in sorted(places)), "the previous tail is out of reach"


def check_tail(view, model):
    """The request writes an entry for the next."""
    assert view.marks, "no marker"
    if model.marks_results:
        assert not any(item.kind == "result" for item in view.items[view.marks[-1].at + 1 :]), "the last marker lags"


def check_order(view, model, api):
    assert all(item.body.strip() for item in view.items), "an empty text"
    turns = [(role, list(items)) for role, items in groupby(view.messages, lambda item: item.role)]
    assert turns[0][0] == "user"
    running = set()
    for (role, items), (next_role, following) in pairwise(turns):
        calls = [item.ref for item in items if item.kind == "call"]
        assert [item.ref for item in following[: len(calls)] if item.kind == "result"] == calls, "results come first"
        running |= {item.ref for item in items if item.kind == "server_call"}
        running -= {item.ref for item in items if item.kind == "server_result"}
        if running and next_role != "assistant":
            assert {item.kind for item in following} == {"result"}, "text while a server tool is running"
        assert next_role != "system" or model.system, "a system message that this model does not honour"
        if api == "anthropic":
            assert next_role != "system" or role == "user", "a system message that follows no user turn"
            assert role != "system" or next_role == "assistant", "a user turn after a system message"


def check_nothing_is_lost(view, asked):
    """Notes and thinking aside, the messages are the caller's. So are the tools that may be called."""

    def content(items):
        kept = [item for item in split(items) if item.kind not in ("envelope", "thinking")]
        return [item if item.kind == "text" else item._replace(body=json.loads(item.body)) for item in kept]

    assert content(without_stand_ins(view.messages)) == content(asked.messages), "the history was changed"
    assert content(view.usable_tools()) == content(asked.usable_tools()), "other tools"


def without_stand_ins(items):
    """A message that held nothing but thinking gets some text in its place. All of the caller's ends in a number."""
    return [item for item in items if (item.role, item.kind) != ("assistant", "text") or item.body[-1].isdigit()]


class Belief(NamedTuple):
    """What the model takes a section to be. A diff does not show every position, so after one only words count."""

    words: Counter
    text: str | None
    named: bool = True

    @classmethod
    def of(cls, text, *, named=True):
        return cls(Counter(text.split()), text, named)

    def matches(self, text):
        return self.words == Counter(text.split()) and self.text in (None, text)


def beliefs(view):
    """Read the head, then apply each note that the model can see."""
    messages = view.messages
    horizon = max((at for at, item in enumerate(messages) if item.kind == "compaction"), default=0)
    told = {}
    for item in split(view.having("head") + messages[horizon:]):
        if item.kind == "envelope":
            assert item.body.trusted or item.role == "user", "untrusted text has the system's authority"
            _apply(told, item.body)
        elif item.role == "head":
            lines = [line for line in item.body.split("\n") if line and line != MOVED]
            for name, own in groupby(lines, lambda line: line.replace("# ", "system:").partition("|")[0]):
                assert name not in told, f"{name} is in the head twice"
                told[name] = Belief.of(text := "\n".join(own), named=text.startswith("# "))
    return told


def with_moved_lines_back(told):
    """Lines that were taken out of a piece belong to it again. They repeat its heading."""
    merged = {name: belief for name, belief in told.items() if "(changing part" not in name}
    for name in told.keys() - merged.keys():
        piece = name.partition(" (changing part")[0].removesuffix(":")
        heading = Counter(told[name].text.partition("\n")[0].split() if (told[name].text or "")[:1] == "#" else ())
        merged[piece] = Belief(merged[piece].words + told[name].words - heading, None)
    return merged


def _apply(told, envelope):
    kind, name, text, _ = envelope
    if kind != "edited":
        assert name not in told or told[name].named, f"the model cannot tell which text {name} is"
        assert name in told or kind in ("section", "added", "latest"), f"{name} is {kind}, but was never told"
        assert name not in told or kind != "section", f"{name} has two first values"
        told[name] = Belief.of(text)
    else:
        assert name in told, f"{name} is edited, but was never told"
        lines = text.split("\n")
        assert all(line[:2] in ("- ", "+ ", "  ") for line in lines)
        removed, added = (Counter(" ".join(ln[2:] for ln in lines if ln[0] == sign).split()) for sign in "-+")
        if removed.pop("[...]", None):  # a long text is withdrawn by quoting its ends
            removed |= told[name].words
        assert removed <= told[name].words, f"a diff removes what {name} did not have"
        told[name] = Belief(told[name].words - removed + added, None, told[name].named)
    if kind == "withdrawn" or not told[name].words:
        del told[name]


class Binding(NamedTuple):
    """What stood before a thinking block."""

    prefix: list
    earlier: list[str]  # signatures

    @classmethod
    def after(cls, items):
        return cls([i for i in items if i.kind != "thinking"], [i.ref for i in items if i.kind == "thinking"])

    def allows(self, now):
        """Earlier thinking may have been removed from the start."""
        return self.prefix == now.prefix and self.earlier[len(self.earlier) - len(now.earlier) :] == now.earlier


def stale_thinking(items, bindings):
    """The signatures that a binding model would refuse."""
    thinking = [(at, item.ref) for at, item in enumerate(items) if item.kind == "thinking"]
    return [ref for at, ref in thinking if not bindings[ref].allows(Binding.after(items[:at]))]


def with_thinking(view, asked, signature):
    """The request's items, had this block of the caller's been kept too."""
    at = next(at for at, item in enumerate(asked.messages) if (item.kind, item.ref) == ("thinking", signature))
    replies = sum(item.role == "assistant" and item.kind != "thinking" for item in asked.messages[:at])
    turns = len([role for role, _ in groupby(item.role for item in asked.messages[: at + 1]) if role == "assistant"])
    items, seen_replies, seen_turns = view.items, 0, 0
    for index, item in enumerate(items):
        if item.role == "assistant":
            seen_turns += items[index - 1].role != "assistant"
            if (seen_replies, seen_turns) == (replies, turns):
                return [*items[:index], asked.messages[at], *items[index:]]
            seen_replies += len(without_stand_ins([item]))
    return [*items, asked.messages[at]]


def check_prefix(before, now, passing):
    """`now` starts with `before`, less the closing notes of the sections in `passing`."""
    if now[: len(before)] == before:
        return
    before, now = split(before), split(now)
    last_reply = max((at for at, item in enumerate(before) if item.role == "assistant"), default=-1)

    if before[-1].role == "assistant" or any(item.kind == "result" for item in before[last_reply + 1 :]):
        last_reply = -1  # the turn was not over, so the text may have stood at an earlier place

    def may_go(at, item):
        is_note = item.kind == "envelope" and item.body.kind in ("added", "latest")
        return at > last_reply and is_note and item.body.name.partition(":")[0] in passing

    position = 0
    for at, item in enumerate(before):
        if now[position : position + 1] == [item]:
            position += 1
        else:
            assert may_go(at, item), f"the prefix breaks at {item}, which is now {now[position : position + 1]}"
    assert position < len(before), "the same texts are cut into other blocks"
