"""Which earlier request a request continues, among interleaved conversations and sub-agents."""

from __future__ import annotations

from collections import OrderedDict
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from ..plain import common_length
from .differences import resemble
from .requests import AuditedRequest

_MOST_TOKENS = 16_000_000  # of remembered requests; the longest idle go first
_TOKENS_A_BLOCK = 40  # its memory, in tokens of text
_TOKENS_A_REQUEST = 2000  # likewise
_RECENT = 8
_MOST_ALIKE = 64  # equal requests among which one is sought that still awaits its continuation
_SHARERS = 4  # of one landmark, newest first


class Sent(Struct, eq=False, kw_only=True):
    """A request that later ones may continue."""

    number: int
    conversation: int
    name: str | None  #: The conversation's name, if the log has one.
    request: AuditedRequest
    now: float = 0.0
    ready: float = 0.0
    duration: float | None = None
    stored: int = -1  #: The last block that it left in the cache, or -1.
    scale: float = 1.0  #: Reported tokens over estimated ones.
    length: int | None = None  #: Its input tokens, as reported.
    has_new_summary: bool = False
    is_continued: bool = False
    before: int | None = None  #: The number of the request whose reply it holds.
    landmarks: list[object] = []
    weight: int = 0


class Lineage:
    """Recent requests, indexed by landmarks: their keys, their histories, and some of their blocks."""

    def __init__(self) -> None:
        self.has_forgotten = False
        self._sent: OrderedDict[int, Sent] = OrderedDict()
        self._by_landmark: dict[object, dict[int, Sent]] = {}
        self._weight = 0

    def nearest(self, request: AuditedRequest) -> Sent | None:
        """Return the recent request with which a new conversation has the most in common."""
        nearest, shared, keys = None, -1, request.chain.keys
        for sent in self._recent():
            theirs = sent.request.chain.keys
            if nearest is None or (shared < min(len(keys), len(theirs)) and theirs[shared] == keys[shared]):
                nearest, shared = sent, common_length(theirs, keys)
        return nearest

    def holder(self, handle: str | None) -> Sent | None:
        """Return the request whose response, or server-side conversation, has this id."""
        return next(iter(self._having(handle)), None)

    def parent(self, request: AuditedRequest, name: str | None) -> Sent | None:
        """Return the request that this one repeats or continues. `name` is its conversation's."""
        keys = request.chain.keys
        for end in (len(keys), request.reply_start):  # a retry, or a plain continuation
            if end and (alike := self._alike(keys[end - 1], name)):
                return alike[0]
        history, asked = request.history, request.asked
        candidates = {*self._alike(hash(tuple(asked)), name)}
        if request.reply_start:
            landmarks = islice(filter(self._by_landmark.__contains__, reversed(history)), _RECENT)
            candidates.update(self._recent(), *map(self._having, (*landmarks, hash(tuple(history)))))
        older = set(asked)
        ranks = {
            sent: (rank, sent.number)
            for sent in candidates
            if sent.name == name and (rank := _kinship(sent, request, history, older))
        }
        return max(ranks, key=ranks.__getitem__, default=None)

    def add(self, sent: Sent, handles: list[str], parent: Sent | None) -> None:
        """Remember a request. `handles` are the ids under which the server keeps its history."""
        request, history = sent.request, sent.request.history
        if parent and request.branches_off(parent.request):
            sent.before = parent.before
        elif parent:
            sent.before, parent.is_continued = parent.number, True
            # A parent stays for one more turn, since this request may be a side call.
            if parent.before and parent.before in self._sent:
                self._forget(parent.before)
        sent.landmarks = [*{request.chain.keys[-1], hash(tuple(history)), *history[:1], *history[-4:], *handles}]
        sent.weight = request.chain.tokens() + _TOKENS_A_BLOCK * len(request.chain.blocks) + _TOKENS_A_REQUEST
        for landmark in sent.landmarks:
            self._by_landmark.setdefault(landmark, {})[sent.number] = sent
        self._sent[sent.number] = sent
        self._weight += sent.weight
        while self._weight > _MOST_TOKENS and len(self._sent) > 1:
            self._forget(next(iter(self._sent)))
            self.has_forgotten = True

    def _recent(self) -> list[Sent]:
        return list(islice(reversed(self._sent.values()), _RECENT))

    def _alike(self, landmark: object, name: str | None) -> list[Sent]:
        """Return requests with this landmark. Many users open alike, so those that nothing continued come first."""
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


def _kinship(sent: Sent, request: AuditedRequest, history: list[int], older: set[int]) -> tuple[int, ...] | None:
    """Rank how well `sent` fits as the parent of `request`. None if they are unrelated."""
    earlier, before, is_open = sent.request, sent.request.history, not sent.is_continued
    if request.reply_start is None:
        shared, whole = 0, before == history
        related = whole and resemble(_system_text(earlier), _system_text(request))
    else:
        shared, whole = len(older.intersection(before)), before == history[: len(before)]
        shares_half = shared > 0 and shared >= min(len(older), len(before)) / 2
        related = whole or shares_half or (is_open and _opens(earlier, request))
    if not related:
        return None
    return shared, whole, common_length(earlier.chain.keys, request.chain.keys), is_open


def _opens(earlier: AuditedRequest, request: AuditedRequest) -> bool:
    """Tell whether `earlier` is a first request and `request` a second one, whose opening turn was worded anew."""
    opening = request.chain.blocks[request.history_start : request.reply_start]
    if earlier.reply_start is not None or any(block.role == "assistant" for block in opening):
        return False
    same_head = earlier.chain.keys[earlier.history_start - 1] == request.chain.keys[request.history_start - 1]
    before = earlier.chain.blocks[earlier.history_start :]
    return same_head or resemble(*("\n".join(block.text for block in blocks) for blocks in (before, opening)))


def _system_text(request: AuditedRequest) -> str:
    return "\n".join(block.text for block in request.system)
