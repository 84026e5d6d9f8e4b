"""A provider's cache in its simplest form: what a run of requests costs, in characters at the input price."""

from dataclasses import dataclass, field
from itertools import accumulate

READ_PRICE = 0.1
_LIFETIMES = {"5m": (300, 1.25), "1h": (3600, 2.0), "30m": (1800, 1.25), "12h": (43200, 2.5)}  # seconds, write price


@dataclass
class Bill:
    cost: float = 0
    largest: int = 0  # request
    entries: dict = field(default_factory=dict)  # (lifetime, last use) by prefix

    def add(self, view, model, now):
        keys = list(accumulate(view.items, lambda key, item: hash((key, item)), initial=0))[1:]
        sizes = list(accumulate(len(item.body) for item in view.items))
        marks = {mark.at: mark.ttl for mark in view.marks}
        if view.automatic:
            marks[len(keys) - 1] = view.automatic
        lookback = 20 if model.markers == "claude" else 1
        reachable = {at for end in marks for at in range(max(0, end - lookback + 1), end + 1)}
        hit = max((at for at in reachable if self._is_live(keys[at], now)), default=None)
        done = 0 if hit is None else sizes[hit]
        self.cost += done * READ_PRICE
        if hit is not None:
            self.entries[keys[hit]] = (self.entries[keys[hit]][0], now)
        for at, ttl in sorted(marks.items()):
            seconds, price = _LIFETIMES[ttl]
            self.cost += max(0, sizes[at] - done) * price
            self.entries[keys[at]], done = (seconds, now), max(done, sizes[at])
        self.cost += sizes[-1] - done
        self.largest = max(self.largest, sizes[-1])

    def _is_live(self, key, now):
        seconds, used = self.entries.get(key, (-1, now))
        return now - used <= seconds
