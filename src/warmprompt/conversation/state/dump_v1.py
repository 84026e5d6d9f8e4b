"""Reads format 1 of a dump, so that its conversation goes on with the same head, notes and thinking."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from ...assembly.evaluation import CachedValue
from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...habits.codec import read_entries, unpacked
from ...profiles import overrides_of
from ...section import Content
from ...usage import Usage
from ...wire.base import ToolChange
from ...wording import Wording
from ..content.head import Head
from ..content.history import KeyMemory
from ..content.notes import Change, Hunk
from ..content.system import HeadBlock
from ..setup import Options
from .branches import PREFIX_OF_BRANCH, Branch, Digests, Receipt, SentRequest
from .ledger import Account, Ledger, SectionCost, Sums
from .state import State

_RECORDED, _STORED, _SERVER_COMPACTED, _COMPACTED, _PINNED = 1, 2, 4, 8, 16
_REQUEST_FIELDS = 10
_LOST_PREFIX = 2**32 - 1  # no key has this value


def read(data: Mapping[str, Any]) -> tuple[Options, State]:
    """Return what the data of a dump holds."""
    api, route, overrides, ttl, keepalive, needs_record = json.loads(data["options"])
    options = Options(
        api=api, route=route, overrides=overrides_of(overrides), ttl=ttl, keepalive=keepalive, needs_record=needs_record
    )
    _has_paused, is_fork, model, scale, requests = data["flags"]
    sums = {}
    for name, tier, calls, read_tokens, written, uncached, written_long in data["sums"]:
        usage = Usage(read=read_tokens, written=written, uncached=uncached, written_long=written_long)
        sums[Account(model=name, tier=tier, worker=0)] = Sums(calls=calls, usage=usage)
    costs = {
        name: SectionCost(changes=changes, tokens=tokens, base_tokens=base)
        for name, changes, tokens, base in data["costs"]
    }
    branches = _Reader(data).branches()
    return options, State(
        branches=branches,
        keys=KeyMemory(
            first_seen={frozenset(order): tuple(order) for order in data["key_orders"]},
            sent_before=max((len(branch.keys) for branch in branches), default=0),
        ),
        entries=read_entries(data["entries"]),
        touched=tuple(data["touched"]),
        epochs=dict(data["epochs"]),
        model=model,
        is_fork=is_fork,
        affinity="" if branches else None,  # a hint that it did not have would lead to another cache
        scale=scale / 1000,
        ledger=Ledger(requests=requests, sums=sums, misses=Counter(dict(data["misses"])), sections=costs),
    )


class _Reader:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data, self._texts = data, data["texts"]
        self._rows: list[list[Any]] = [[*row, *[0] * _REQUEST_FIELDS][:_REQUEST_FIELDS] for row in data["steps"]]
        self._receipts = [*map(_receipt, self._rows)]

    def branches(self) -> list[Branch]:
        heads = [*map(self._head, self._data["heads"])]
        branches: list[Branch] = []
        for head, tools, (like, shared, keys), runs, values, allowances, digests, gone_at in self._data["lines"]:
            indexes = [index for start, end in runs for index in range(start, end)]
            model, tools_digest, settings, system = digests
            branch = Branch(
                head=heads[head],
                tools=tuple(self._texts[index] for index in tools),
                keys=[*(branches[like].keys[:shared] if shared else ()), *unpacked(keys)],
                sent=self._requests(indexes),
                values={name: CachedValue(self._content(content), stamp) for name, content, stamp in values},
                allowances=dict(allowances),
                digests=Digests(model=model, tools=tools_digest, settings=settings, system=system),
                gone_at=None if gone_at is None else gone_at / 1000,
            )
            branches.append(branch)
        return branches

    def _content(self, content: Any) -> Content:
        if isinstance(content, list):
            return {key: self._texts[index] for key, index in content}
        return None if content is None else str(self._texts[content])

    def _passage(self, style: int, text: int) -> Passage:
        name, zone, trusted, tagged, labelled, delivery, _gap = self._data["styles"][style]
        return Passage(
            name, self._texts[text], zone, trusted=trusted, tagged=tagged, labelled=labelled, delivery=delivery
        )

    def _head(self, row: Sequence[Any]) -> Head:
        """Format 1 has no blocks: each zone was one, made of its passages, with the preamble at the end of zone 1."""
        rows, wording_index, explains_notes, among_messages = row
        wording = Wording(**json.loads(self._texts[wording_index]))
        passages = [self._passage(*each) for each in rows]
        texts = [
            (passage.zone, self._data["styles"][style][-1], passage.shown(wording) if passage.tagged else passage.text)
            for passage, (style, _) in zip(passages, rows, strict=True)
        ]
        if explains_notes and wording.preamble:
            texts.append((1, "\n\n", wording.preamble))
        zones = {}
        for zone, group in groupby(sorted(texts, key=lambda each: each[0]), key=lambda each: each[0]):
            (_, _, first), *rest = group
            zones[zone] = first + "".join(gap + text for _, gap, text in rest)
        lead = zones.pop(USER_TURN, "")
        return Head(
            blocks=tuple(
                HeadBlock(text, zone, shared="declared" if zone < 3 else None) for zone, text in zones.items()
            ),
            lead=lead,
            passages=tuple(passages),
            wording=wording,
            shape=None,
            explains="user" if explains_notes else None,
            among_messages=among_messages,
            is_held=among_messages,
        )

    def _requests(self, indexes: Sequence[int]) -> tuple[SentRequest, ...]:
        """Thinking is still valid if it was not cut off, and was made under the branch's present head."""
        _, last_frame, _, _, _, _, last_cut, *_ = self._rows[indexes[-1]]
        requests = []
        for index in indexes:
            count, frame, flags, _, note, note_tokens, _, _, _, tools = self._rows[index]
            added, removed, restored = ([self._texts[each] for each in group] for group in tools or ((), (), ()))
            changes = tuple(map(self._change, note or ()))
            is_appended = all(change.passage.delivery == "append" for change in changes)
            requests.append(
                SentRequest(
                    message_count=count,
                    prefix=PREFIX_OF_BRANCH if frame == last_frame and count >= last_cut else _LOST_PREFIX,
                    note=changes,
                    tools=ToolChange(tuple(added), tuple(removed), tuple(restored)) if tools else None,
                    note_tokens=0 if is_appended else note_tokens,
                    appended_tokens=note_tokens if is_appended else 0,
                    compacted=bool(flags & _COMPACTED),
                    pinned=bool(flags & _PINNED),
                    receipt=self._receipts[index],
                )
            )
        return tuple(requests)

    def _change(self, row: Sequence[Any]) -> Change:
        kind, style, text, *rows = row
        hunks = tuple(
            Hunk(start=start, removed=removed, added=added, before=before, after=after)
            for start, removed, added, before, after in rows
        )
        return Change(self._texts[kind], self._passage(style, text), hunks)


def _receipt(row: Sequence[Any]) -> Receipt:
    _, _, flags, signatures, _, _, _, handles, tokens, _ = row
    return Receipt(
        stored=bool(flags & _STORED),
        recorded=bool(flags & _RECORDED),
        signatures=tuple(signatures or ()),
        handles=tuple(handles or ()),
        tokens=tokens,
        compacted=bool(flags & _SERVER_COMPACTED),
    )
