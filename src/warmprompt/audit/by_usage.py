"""Audits calls whose exact requests the log lacks, from their usage, their times and what happened between them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import lru_cache

from ..errors import WarmpromptError
from ..plain import common_length
from ..prices import Rates, base_token_rates, rates_for
from ..profiles import Profile, family_of, profile_for
from ..usage import Usage
from .causes import IDLE_SECONDS, SLOW_START, WORTH_A_MARKER
from .compaction import has_new_summary, is_compaction
from .differences import difference
from .entries import LogEntry
from .lineage import Lineage, Sent
from .requests import AuditedRequest, RequestReader, parse_entry
from .results import Audit, Miss, Row, loss_of, new_row
from .usage_causes import Step, Stored, Traced, costs_by_lifetime, stored_by

_MOST_GROWTH = 2  # of a prompt from one call to the next, where nothing else shows that they belong together
_MOST_OPEN = 64  # recent calls among which a parent is sought
_FAST = (("speed", "fast"),)


class UsageAuditor:
    """Compares what each call read with what the call before it had stored. It appends a row for each to the audit."""

    def __init__(self, audit: Audit, *, what_if: bool, priced: bool) -> None:
        self._audit, self._what_if, self._priced = audit, what_if, priced
        self._by_id: dict[str | None, Stored] = {}
        self._recent: defaultdict[str | None, deque[Stored]] = defaultdict(lambda: deque(maxlen=_MOST_OPEN))
        self._conversations: dict[tuple[str | None, str], int] = {}
        # For calls whose prompts a trace holds.
        self._reader, self._lineage = RequestReader(), Lineage()
        self._by_number: dict[int, Stored] = {}

    def add(self, entry: LogEntry, counts: Usage) -> Row:
        """Audit one call."""
        request = self._traced_request(entry)
        earlier = self._lineage.parent(request, None) if request and request.reply_start else None
        parent = self._by_number[earlier.number] if earlier else None
        if request is None:
            parent = self._parent(entry, counts)
        row = self._new_row(entry, counts, parent)
        profile = _profile_of(row.model, entry.route or "direct")
        rates = self._rates(entry, row, profile)
        row.cost, row.in_dollars = rates.cost(counts), rates.in_dollars

        step = None
        if parent and counts.read is not None:
            traced = _compared(entry, request, earlier, parent) if request and earlier else None
            step = Step(entry=entry, row=row, parent=parent, profile=profile, traced=traced)
        self._judge(entry, row, step, rates)
        if request:
            self._follow_prompt(row, request, earlier, rates)
        if self._what_if:
            row.replayed = costs_by_lifetime(row, step, profile, rates)
        self._remember(entry, stored_by(entry, row, parent, profile))
        return row

    def _traced_request(self, entry: LogEntry) -> AuditedRequest | None:
        if "markers" not in entry.unknown_parts:
            return None
        try:
            return self._reader.read(parse_entry(entry))
        except WarmpromptError:
            return None

    def _parent(self, entry: LogEntry, counts: Usage) -> Stored | None:
        if "parent" not in entry.unknown_parts:
            return self._by_id.get(entry.follows)
        recent = self._recent[entry.conversation]
        if entry.agent:  # its conversations neither branch nor mix
            return recent[-1] if recent else None
        parent = _likely_parent(entry, counts, reversed(recent))
        if parent:
            parent.is_continued = True
        return parent

    def _new_row(self, entry: LogEntry, counts: Usage, parent: Stored | None) -> Row:
        """Append a call's row. Until the audit ends, a conversation has the number of its first request."""
        number = conversation = len(self._audit.rows) + 1
        if parent and not entry.agent:
            conversation = parent.row.conversation
        if entry.conversation:
            conversation = self._conversations.setdefault((entry.agent, entry.conversation), conversation)
        row = new_row(number, entry, model=entry.model or "unknown", conversation=conversation, billed=counts)
        row.usage = counts
        if parent:
            row.follows = parent.row.number
            if entry.time is not None and parent.row.time is not None:
                row.pause = max(0, entry.time - parent.row.time)
        self._audit.rows.append(row)
        return row

    def _rates(self, entry: LogEntry, row: Row, profile: Profile) -> Rates:
        if not self._priced:
            return base_token_rates(profile)
        variant = _FAST if entry.options == _FAST else ()
        return rates_for(row.model, profile, tokens=row.billed.total, when=entry.time, variant=variant)

    def _judge(self, entry: LogEntry, row: Row, step: Step | None, rates: Rates) -> None:
        if "compacted" in entry.incidents or (step and step.is_compaction()):
            row.is_compaction, row.compaction_cost = True, loss_of(rates, row.billed, row.billed.total)
        elif step and (miss := step.miss()):
            row.miss, row.loss = miss, loss_of(rates, row.billed, miss.billed_again)

    def _follow_prompt(self, row: Row, request: AuditedRequest, earlier: Sent | None, rates: Rates) -> None:
        """Remember a traced prompt, after checking whether a new conversation read what others share with it."""
        if earlier is None and row.billed.read == 0 and (shared := self._shared_and_warm(row, request)):
            row.miss = Miss(cause="unknown", evidence=None, billed_again=shared, situation="shared_prompt_unread")
            row.loss, row.is_across_conversations = loss_of(rates, row.billed, shared), True
        sent = Sent(
            number=row.number,
            conversation=row.conversation,
            name=None,
            request=request,
            has_new_summary=has_new_summary(row, request, earlier),
        )
        self._lineage.add(sent, [], earlier)

    def _shared_and_warm(self, row: Row, request: AuditedRequest) -> int:
        """Count the tokens of an opening that another conversation has just sent, if they are enough to cache."""
        other = self._lineage.nearest(request)
        if other is None or not request.system:
            return 0
        sent_at = self._by_number[other.number].row.time
        if row.time is None or sent_at is None or not SLOW_START < row.time - sent_at <= IDLE_SECONDS:
            return 0
        at = common_length(other.request.chain.keys, request.chain.keys)
        shared = round(row.billed.total * request.chain.tokens(at - 1) / max(1, request.chain.tokens()))
        return shared if at >= request.history_start and shared >= max(WORTH_A_MARKER, request.profile.minimum) else 0

    def _remember(self, entry: LogEntry, stored: Stored) -> None:
        if "markers" in entry.unknown_parts:
            self._by_number[stored.row.number] = stored
        if "parent" in entry.unknown_parts:
            self._recent[entry.conversation].append(stored)
        elif entry.id:
            self._by_id[entry.id] = stored


@lru_cache(maxsize=256)
def _profile_of(model: str, route: str) -> Profile:
    """Return a model's facts on its maker's own API. A transcript does not show which one was used."""
    api = {"claude": "anthropic", "gpt": "openai-responses", "other": "openai-chat"}[family_of(model)]
    return profile_for(model, api, route)


def _likely_parent(entry: LogEntry, counts: Usage, newest_first: Iterable[Stored]) -> Stored | None:
    """Find the call that this one continues where only counts can tell. In doubt there is none."""
    candidates = [each for each in newest_first if each.row.model == entry.model and not each.is_continued]
    for candidate in candidates:
        if counts.read and candidate.tokens == counts.read:
            return candidate
    for candidate in candidates:
        is_conversation = entry.conversation is not None or candidate.row.follows is not None
        if is_conversation and _could_grow_to(candidate, counts):
            return candidate
    return None


def _could_grow_to(earlier: Stored, counts: Usage) -> bool:
    with_reply = earlier.length + (earlier.row.output or 0)
    return (counts.read or 0) <= with_reply and earlier.length < counts.total <= _MOST_GROWTH * with_reply


def _compared(entry: LogEntry, request: AuditedRequest, earlier: Sent, parent: Stored) -> Traced:
    """Compare two traced prompts. A part that only one of them shows is never blamed."""
    before, chain = earlier.request, request.chain
    at = common_length(before.chain.keys, chain.keys)
    if at == len(before.chain.keys) or entry.unknown_parts != parent.unknown_parts:
        return Traced(change=None, repeated_share=1, is_compaction=False)
    whole = max(1, chain.tokens())
    if at >= request.history_start and (at == len(chain.keys) or request.branches_off(before)):
        return Traced(change=None, repeated_share=chain.tokens(at - 1) / whole, is_compaction=False)
    found, known = difference(before, request, at), set(before.chain.digests)
    repeated = sum(chain.size(index) for index, digest in enumerate(chain.digests) if digest in known)
    if at < len(chain.keys) and chain.digests[at] not in known:
        repeated += round(chain.size(at) * found.kept)
    return Traced(
        change=Miss(cause=found.cause, evidence="seen", difference=found),
        repeated_share=repeated / whole,
        is_compaction=is_compaction(request, earlier),
    )
