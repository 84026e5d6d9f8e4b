"""All habits of one `Prompt`, or of one namespace of a store. Every table here is bounded."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from ..cache.simulate import Entry
from ..plain import shallow_copy
from .habit import Arrangement, Habit, Sighting, Trace
from .rate import QUICK, Rate

Value = TypeVar("Value")
_NEW_PROMPT_RETURNS = 0.75  # until the traffic shows otherwise
_MOST_UNDER_A_KEY = 4


class Recent(Generic[Value]):
    """Keeps the values that were put last, up to a total weight."""

    def __init__(self, most: int, weight: Callable[[Value], int] = lambda value: 1) -> None:
        self._values: OrderedDict[int, Value] = OrderedDict()
        self._room, self._weight = most, weight
        self.get, self.holds = self._values.get, self._values.__contains__

    def __len__(self) -> int:
        return len(self._values)

    def put(self, key: int, value: Value) -> None:
        self.remove(key)
        self._values[key] = value
        self._room -= self._weight(value)
        while self._room < 0:
            self._room += self._weight(self._values.popitem(last=False)[1])

    def put_all(self, values: Mapping[int, Value]) -> None:
        for key, value in values.items():
            self.put(key, value)

    def remove(self, key: int) -> None:
        if key in self._values:
            self._room += self._weight(self._values.pop(key))

    def newest(self, count: int) -> dict[int, Value]:
        """Return the last values that were put, the newest last."""
        keys = [key for key, _ in zip(reversed(self._values), range(count), strict=False)]
        return {key: self._values[key] for key in reversed(keys)}


class Habits:
    """Readers take no lock: what they find is never changed afterwards, or only in ways that merely cost money."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # A flood of prompts that come once must not push out those that come again.
        self._established = Recent[Habit](8_000_000, _habit_bytes)
        self._new = Recent[Habit](2_000_000, _habit_bytes)
        self._ids_by_key = Recent[tuple[int, ...]](16_000)
        self.new_prompts = Rate()  #: How often a prompt that was not seen before comes again.
        self.traces = Recent[Trace](7_000_000, _trace_bytes)  #: Of calls with no id, under each of their links.
        self.sightings = Recent[Sighting](16_000)
        self.laid_out = Recent[Entry](16_000)  #: What our requests have stored in the provider's cache.
        self.as_written = Recent[Entry](16_000)  #: What the application's own would have.
        self.refused_thinking = Recent[bool](8_000)  #: By the digest of its signature.
        self.plain_until = Recent[float](256)  #: For each model that has refused a field of ours.
        self.syncs = 0  #: Calls that could have exchanged habits with a shared store.
        self.synced = 0  #: The hash of the entry that was last read from it or written.

    def get(self, habit_id: int) -> Habit | None:
        return self._established.get(habit_id) or self._new.get(habit_id)

    def candidates(self, keys: Iterable[int]) -> Iterator[Habit]:
        """Yield the habits of prompts that had one of these keys, the most recent first."""
        ids = dict.fromkeys(each for key in keys for each in self._ids_by_key.get(key) or ())
        return filter(None, map(self.get, ids))

    def start(self, habit_id: int, link_key: int) -> Habit:
        """Return the habit of a prompt that was not seen before. It is not kept until it is put."""
        return Habit(id=habit_id, link_key=link_key, prior=round(self.new_prompts.chance(_NEW_PROMPT_RETURNS, 1.5), 3))

    def learn(self, habit: Habit) -> None:
        """Keep a habit that has seen one more request."""
        with self.lock:
            if habit.calls == 1:
                self.new_prompts = self.new_prompts.tried(QUICK)
            elif habit.calls == 2:
                self.new_prompts = self.new_prompts.hit()
            self.put(habit)

    def put(self, habit: Habit) -> None:
        with self.lock:
            if habit.calls > 1:
                self._new.remove(habit.id)
            (self._established if habit.calls > 1 else self._new).put(habit.id, habit)
            for key in habit.keys:
                ids = self._ids_by_key.get(key) or ()
                self._ids_by_key.put(key, tuple(dict.fromkeys([habit.id, *ids]))[:_MOST_UNDER_A_KEY])

    def put_if_better(self, habit: Habit) -> None:
        """Keep a habit from elsewhere, unless the one here has seen as many calls."""
        known = self.get(habit.id)
        if known is None or known.calls < habit.calls:
            self.put(habit)

    def put_trace(self, trace: Trace) -> None:
        with self.lock:
            if trace.reply_link:
                self.traces.put(trace.reply_link, trace)
            if trace.arrangement != Arrangement():
                self.traces.put(trace.content_key, trace)
            self.traces.put(trace.link, trace)

    def amend(self, habit_id: int, change: Callable[[Habit], None]) -> None:
        """Replace a habit with a copy that `change` has been applied to."""
        with self.lock:
            if known := self.get(habit_id):
                change(amended := shallow_copy(known))
                self.put(amended)

    def newest(self, count: int) -> list[Habit]:
        """Return the habits that were used last."""
        with self.lock:
            return [*self._new.newest(count // 4).values(), *self._established.newest(count).values()]


def _habit_bytes(habit: Habit) -> int:
    return 1500 + 4 * (len(habit.lines) + sum(map(len, habit.heads)))


def _trace_bytes(trace: Trace) -> int:
    return 800 + 2 * (len(trace.keys) + len(trace.lines))  # half of it, since it is put under two links
