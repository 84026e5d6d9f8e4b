"""Which earlier request a request continues, among interleaved conversations and sub-agents."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from ..plain import common_length
from .calls import Call
from .differences import resemble

_MOST_TOKENS = 16_000_000  # of remembered requests; the longest idle go first
_TOKENS_A_BLOCK = 40  # its memory, in tokens of text
_TOKENS_A_REQUEST = 2000  # likewise
_RECENT = 8
_MOST_ALIKE = 64  # equal requests among which one is sought that still awaits its continuation
_SHARERS = 4  # of one landmark, newest first


@dataclass(eq=False, slots=True)
class Sent:
    """A request that later ones may continue."""

    number: int
    conversation: int
    name: str | None  #: The conversation's name, in warmprompt's own log.
    call: Call
    now: float
    ready: float
    stored: int  #: The last block that it left in the cache, or -1.
    scale: float  #: Reported tokens over estimated ones.
    is_continued: bool = False
    before: int | None = None  #: The number of the request whose reply it holds.
    landmarks: list[object] = field(default_factory=list)
    weight: int = 0


class Lineage:
    def __init__(self) -> None:
        self.has_forgotten = False
        self._sent: OrderedDict[int, Sent] = OrderedDict()
        self._by_landmark: dict[object, dict[int, Sent]] = {}
        self._weight = 0

    def recent(self) -> list[Sent]:
        return list(islice(reversed(self._sent.values()), _RECENT))

    def holder(self, handle: str | None) -> Sent | None:
        """The request whose response, or server-side conversation, has this id."""
        return next(iter(self._having(handle)), None)

    def parent(self, call: Call, name: str | None) -> Sent | None:
        keys = call.chain.keys
        for end in (len(keys), call.reply_start):  # a retry, or a plain continuation
            if end and (alike := self._alike(keys[end - 1], name)):
                return alike[0]
        history, asked = call.history, call.asked
        candidates = {*self._alike(hash(tuple(asked)), name)}
        if call.reply_start:
            landmarks = islice(filter(self._by_landmark.__contains__, reversed(history)), _RECENT)
            candidates.update(self.recent(), *map(self._having, (*landmarks, hash(tuple(history)))))
        older = set(asked)
        ranked = (
            (rank, sent.number, sent)
            for sent in candidates
            if sent.name == name and (rank := _kinship(sent, call, history, older))
        )
        return max(ranked, default=(None,))[-1]

    def add(self, sent: Sent, handles: list[str], parent: Sent | None) -> None:
        call, history = sent.call, sent.call.history
        if parent and call.branches_off(parent.call):
            sent.before = parent.before
        elif parent:
            sent.before, parent.is_continued = parent.number, True
            # A parent stays for one more turn, since this request may be a side call.
            if parent.before and parent.before in self._sent:
                self._forget(parent.before)
        sent.landmarks = [*{call.chain.keys[-1], hash(tuple(history)), *history[:1], *history[-4:], *handles}]
        sent.weight = call.chain.tokens() + _TOKENS_A_BLOCK * len(call.chain.blocks) + _TOKENS_A_REQUEST
        for landmark in sent.landmarks:
            self._by_landmark.setdefault(landmark, {})[sent.number] = sent
        self._sent[sent.number] = sent
        self._weight += sent.weight
        while self._weight > _MOST_TOKENS and len(self._sent) > 1:
            self._forget(next(iter(self._sent)))
            self.has_forgotten = True

    def _alike(self, landmark: object, name: str | None) -> list[Sent]:
        """Many users open with the same words, so requests that nothing has continued come first."""
        if landmark not in self._by_landmark:
            return []
        newest = islice(reversed(self._by_landmark[landmark].values()), _MOST_ALIKE)
        return sorted((sent for sent in newest if sent.name == name), key=attrgetter("is_continued"))[:_SHARERS]

    def _having(self, landmark: object) -> list[Sent]:
        return list(islice(reversed(self._by_landmark.get(landmark, {}).values()), _SHARERS))

    def _forget(self, number: int) -> None:
        sent = self._sent.pop(number)
        self._weight -= sent.weight
        for landmark in sent.landmarks:
            del self._by_landmark[landmark][number]
            if not self._by_landmark[landmark]:
                del self._by_landmark[landmark]


def _kinship(sent: Sent, call: Call, history: list[int], older: set[int]) -> tuple[int, ...] | None:
    """How well `sent` fits as the parent of `call`, or None if they are unrelated."""
    earlier, before, is_open = sent.call, sent.call.history, not sent.is_continued
    if call.reply_start is None:
        shared, whole = 0, before == history
        related = whole and resemble(_system_text(earlier), _system_text(call))
    else:
        shared, whole = len(older.intersection(before)), before == history[: len(before)]
        related = whole or 0 < shared >= min(len(older), len(before)) / 2 or (is_open and _opens(earlier, call))
    return (shared, whole, common_length(earlier.chain.keys, call.chain.keys), is_open) if related else None


def _opens(earlier: Call, call: Call) -> bool:
    """Whether `earlier` is a first request and `call` a second one, whose opening turn was worded anew."""
    opening = call.chain.blocks[call.history_start : call.reply_start]
    if earlier.reply_start is not None or any(block.role == "assistant" for block in opening):
        return False
    same_head = earlier.chain.keys[earlier.history_start - 1] == call.chain.keys[call.history_start - 1]
    before = earlier.chain.blocks[earlier.history_start :]
    return same_head or resemble(*("\n".join(block.text for block in blocks) for blocks in (before, opening)))


def _system_text(call: Call) -> str:
    return "\n".join(block.text for block in call.system)
