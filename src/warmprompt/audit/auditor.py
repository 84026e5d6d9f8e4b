"""One pass over a log's requests, in bounded memory."""

from __future__ import annotations

import os
import sys
from bisect import insort
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from ..cache.simulate import measured_scale, predicted_usage
from ..errors import LogError, PromptError, RequestError
from ..plain import common_length
from ..prices import dollars
from ..usage import Usage
from ..wire.copying import checked
from ..wire.history_modes import InConversation
from .advice import advice
from .calls import Call, CallReader, Logged
from .causes import Case
from .lineage import Lineage, Sent
from .readers import read_log
from .records import Exchange, Skipped
from .replay import Replay
from .results import Audit, Cost, Finding, Miss, Row
from .serving import FIRST_BYTE, Moment, Server, marks_of
from .violations import Thinking, drops_stale_thinking, violations

_MOST_EXAMPLES = 5
_MOST_REFUSED = 1000
_NOTHING = Usage(0, 0, 0)


def audit_logs(
    paths: Iterable[str | os.PathLike[str]],
    *,
    what_if: bool = True,
    route: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Audit:
    """Audit these logs as one, in the order given. Raises LogError if one is unusable."""
    auditor = Auditor(what_if=what_if)
    for path in paths:
        rows, skipped = len(auditor.audit.rows), len(auditor.audit.skipped)
        for item in read_log(path, progress):
            auditor.add(replace(item, route=route) if route and isinstance(item, Exchange) else item)
        if len(auditor.audit.rows) == rows:
            first = auditor.audit.skipped[skipped]
            raise LogError(f"{first.file}: no request can be read (line {first.line}: {first.reason.rstrip('.')}).")
    return auditor.finish()


class _Loss(NamedTuple):
    miss: Miss
    cost: Cost


class _Twin(NamedTuple):
    """A first request with the messages of an earlier one: a repeat, or another user. Only later requests tell."""

    row: Row
    is_identical: bool
    as_repeat: _Loss | None
    as_first: _Loss | None


class Auditor:
    def __init__(self, *, what_if: bool = False, priced: bool = True, profile: Mapping[str, Any] | None = None) -> None:
        self.audit, self._priced = Audit(), priced
        self._reader = CallReader(profile)
        self._lineage, self._server, self._thinking = Lineage(), Server(), Thinking()
        self._replay = Replay(self._reader) if what_if else None
        self._findings: dict[str, Finding] = {}
        self._twins: list[_Twin] = []
        self._continued = bytearray(1)  # by request number
        self._refused: dict[int, int] = {}  # the conversations of refused first requests, by their last key
        self._origin: float | None = None
        self._clock = 0.0  # since the log's first time; a request without one counts as sent with the last

    def add(self, item: Exchange | Skipped) -> None:
        if isinstance(item, Skipped):
            self.audit.skipped.append(item)
            return
        if item.warning:
            self.audit.warnings.append(Skipped(item.file, item.line, item.warning))
        try:
            logged = Logged.of(item)
            held = self._lineage.holder(logged.parts.continues)
            call = self._reader.read(logged, held.call if held else None)
            parent = held if logged.parts.continues else self._lineage.parent(call, item.conversation)
            faults = checked("The request", lambda: self._violations(logged, call, parent))
        except (RequestError, PromptError) as error:
            self.audit.skipped.append(Skipped(item.file, item.line, str(error)))
            return
        if item.usage and logged.usage is None:
            reason = f"the usage is unknown, since it has no input count of the {logged.api} API"
            self.audit.warnings.append(Skipped(item.file, item.line, reason))
        self._serve(logged, call, parent, faults)

    def finish(self) -> Audit:
        self._settle_twins()
        self.audit.findings = sorted(self._findings.values(), key=lambda finding: finding.cost, reverse=True)
        self.audit.what_if = self._replay.result() if self._replay else None
        return self.audit

    def _violations(self, logged: Logged, call: Call, parent: Sent | None) -> tuple[str, ...]:
        status, earlier = logged.exchange.status, parent.call if parent else None
        accepted = logged.usage is not None or (status or 400) < 300
        check = not accepted and not drops_stale_thinking(logged.body)
        stale = None if logged.parts.continues else self._thinking.violation(call, earlier, check=check)
        if accepted:
            return ()
        is_sound = parent and not self.audit.rows[parent.number - 1].violations
        found = violations(logged, call, earlier if is_sound else None)
        return tuple(dict.fromkeys([*found, *filter(None, [stale])]))

    def _serve(self, logged: Logged, call: Call, parent: Sent | None, faults: tuple[str, ...]) -> None:
        exchange, usage, audit = logged.exchange, logged.usage, self.audit
        audit.forgotten += parent is None and call.reply_start is not None and self._lineage.has_forgotten
        is_twin = bool(parent and call.reply_start is None and not exchange.conversation)
        key, number = call.chain.keys[-1], len(audit.rows) + 1
        conversation = parent.conversation if parent and not is_twin else self._refused.pop(key, number)
        moment = self._moment(exchange, call, parent)
        pause = max(0, moment.now - parent.now) if parent and exchange.time is not None else None
        where = (number, exchange.file, exchange.line, sys.intern(call.model), conversation)
        row = Row(*where, parent.number if parent else None, pause, exchange.status, usage, _NOTHING, _NOTHING, faults)
        audit.rows.append(row)
        self._continued.append(False)
        if usage is None and (exchange.status or 0) >= 400:  # neither billed nor cached
            if call.reply_start is None:
                row.follows, row.pause, self._refused[key] = None, None, conversation
                if len(self._refused) > _MOST_REFUSED:
                    del self._refused[next(iter(self._refused))]
            return
        other = parent or self._nearest(call)
        earlier, prior_scale = other.call if other else None, parent.scale if parent else 1.0
        # With server-side tools, usage is the sum over several passes, and tells no length.
        measured = None if _ran_server_tools(exchange) else usage
        scale = measured_scale(call.chain, measured) or prior_scale
        outcome = self._server.serve(call, earlier, moment, _scale_for_minimum(call, usage, scale))
        row.predicted = predicted_usage(call.chain, outcome, call.profile, prior_scale)
        expected = row.predicted if scale == prior_scale else predicted_usage(call.chain, outcome, call.profile, scale)
        row.billed = usage if usage and usage.read is not None else expected
        if row.predicted == usage:  # rows are kept to the end
            row.predicted = row.billed
        if row.billed is measured:
            self._server.cache.calibrate(call.chain, outcome, row.billed, call.profile)
        price = partial(self._price, logged, call)
        if other:
            case = Case(call, other, outcome, expected, usage, pause if parent else moment.now - other.now, scale)
            # What a request sent later has stored was not there to be shared.
            is_late = other.now > moment.now + FIRST_BYTE
            can_share = (is_twin or not parent) and (not is_late or outcome.cause == "concurrent")
            as_first = _loss(case.first_miss(), row.billed, price) if can_share else None
            as_follower = _loss(case.follow_up_miss(), row.billed, price) if parent else None
            if is_twin:
                self._twins.append(_Twin(row, key == other.call.chain.keys[-1], as_follower, as_first))
            else:
                self._book(row, as_follower or as_first)
        audit.usage += row.billed
        audit.cost = audit.cost.plus(price(row.billed))
        audit.modelled += row.billed is not usage
        stored = max(outcome.writes, default=outcome.hit)
        stored = stored if call.chain.keys[stored] in self._server.cache.entries else -1
        sent = Sent(number, conversation, exchange.conversation, call, *moment, stored, scale)
        handles = [
            exchange.response_id,
            logged.parts.continues if isinstance(logged.parts.history, InConversation) else None,
        ]
        self._lineage.add(sent, list(filter(None, handles)), parent)
        if parent:
            self._continued[parent.number] = parent.is_continued
        if self._replay:
            self._replay.add(logged, sent, earlier, price)

    def _settle_twins(self) -> None:
        """Tell repeats from new conversations, and number the conversations."""
        rows, merged = self.audit.rows, dict[int, int]()
        for row, is_identical, as_repeat, as_first in self._twins:
            earlier = rows[(row.follows or 0) - 1]
            # Of identical requests the newest is continued first, so that alone shows no second user.
            if self._continued[earlier.number] or (self._continued[row.number] and not is_identical):
                row.follows = row.pause = None
            else:
                merged[row.conversation] = merged.get(earlier.conversation, earlier.conversation)
            self._book(row, as_repeat if row.follows else as_first)
        self._twins.clear()
        for row in rows:  # until now, a conversation had the number of its first request
            first = merged.get(row.conversation, row.conversation)
            self.audit.conversations += first == row.number
            row.conversation = self.audit.conversations if first == row.number else rows[first - 1].conversation

    def _moment(self, exchange: Exchange, call: Call, parent: Sent | None) -> Moment:
        if exchange.time is None:
            return Moment(now := max(self._clock, parent.ready if parent else 0), min(now, self._clock))
        self._origin = exchange.time if self._origin is None else self._origin
        now = exchange.time - self._origin
        self.audit.backwards += now < self._clock
        self._clock = now
        self.audit.timed = True
        ready = now + min(FIRST_BYTE, FIRST_BYTE if exchange.duration is None else exchange.duration)
        # A request that holds the reply to another was sent after it, whatever a coarse clock says.
        is_later = parent and len(call.messages) > len(parent.call.messages)
        return Moment(max(now, parent.ready) if parent and is_later else now, ready)

    def _nearest(self, call: Call) -> Sent | None:
        """The recent request with which a new conversation has the most in common."""
        nearest, shared, keys = None, -1, call.chain.keys
        for sent in self._lineage.recent():
            theirs = sent.call.chain.keys
            if nearest is None or (shared < min(len(keys), len(theirs)) and theirs[shared] == keys[shared]):
                nearest, shared = sent, common_length(theirs, keys)
        return nearest

    def _price(self, logged: Logged, call: Call, usage: Usage) -> Cost:
        variant = tuple(
            (key, value) for key in ("service_tier", "speed") if isinstance(value := logged.body.get(key), str)
        )
        price = (
            dollars(usage, call.model, call.profile, when=logged.exchange.time, variant=variant)
            if self._priced
            else None
        )
        return Cost(0, usage.base_tokens(call.profile)) if price is None else Cost(price, 0)

    def _book(self, row: Row, loss: _Loss | None) -> None:
        if loss is None:
            return
        miss = loss.miss
        across = row.follows is None and miss.cause != "concurrent"
        title, fix = advice(miss, across_conversations=across)
        finding = self._findings.setdefault(title, Finding(miss.cause, title, fix, across))
        row.cause, row.finding, row.billed_again = None if across else miss.cause, finding, miss.billed_again
        insort(finding.requests, row.number)
        finding.changed += miss.changed
        finding.billed_again += miss.billed_again
        finding.cost = finding.cost.plus(loss.cost)
        insort(finding.examples, (row.number, miss), key=itemgetter(0))
        del finding.examples[_MOST_EXAMPLES:]


def _loss(miss: Miss | None, billed: Usage, price: Callable[[Usage], Cost]) -> _Loss | None:
    return _Loss(miss, price(billed).plus(price(_if_read(billed, miss.billed_again)), -1)) if miss else None


def _ran_server_tools(exchange: Exchange) -> bool:
    usage = exchange.usage or {}
    return isinstance(used := usage.get("server_tool_use"), dict) and any(used.values())


def _scale_for_minimum(call: Call, usage: Usage | None, scale: float) -> float:
    """A provider that cached something has shown that the marked prefix reaches its minimum."""
    if usage and (usage.read or 0) + (usage.written or 0) >= call.profile.minimum > 0 and (marks := marks_of(call)):
        return max(scale, (call.profile.minimum + 1) / max(1, call.chain.tokens(max(marks))))
    return scale


def _if_read(usage: Usage, tokens: int) -> Usage:
    """The same request, had it read `tokens` more. They come off the start of what it did not read."""
    written = min(tokens, usage.written or 0)
    uncached = min(tokens - written, usage.uncached or 0)
    return replace(
        usage,
        read=(usage.read or 0) + written + uncached,
        written=(usage.written or 0) - written,
        uncached=(usage.uncached or 0) - uncached,
        written_long=max(0, (usage.written_long or 0) - written),
    )
