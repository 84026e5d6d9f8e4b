"""One pass over a log's requests, in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..cache.simulate import predicted_usage
from ..conversation.history import checked
from ..errors import LogError, PromptError, RequestError
from ..plain import common_length
from ..prices import dollars
from ..usage import Usage
from .advice import advice
from .calls import Call, CallReader, Logged
from .causes import Case
from .lineage import Lineage, Sent
from .readers import read_log
from .records import Exchange, Skipped
from .replay import Replay
from .results import Audit, Cost, Finding, Miss, Row
from .serving import Moment, Server, marks_of
from .violations import Thinking, drops_stale_thinking, violations

_FIRST_BYTE = 1.0  # seconds until a response begins, which no log records
_PLAUSIBLE_SCALE = (0.25, 4.0)
_MOST_EXAMPLES = 5
_NOTHING = Usage(0, 0, 0)


def audit_logs(
    paths: Iterable[str | os.PathLike[str]], *, what_if: bool = True, progress: Callable[[int], object] | None = None
) -> Audit:
    """Audit these logs as one, in the order given. Raises LogError if one is unusable."""
    auditor = Auditor(what_if=what_if)
    for path in paths:
        rows, skipped = len(auditor.audit.rows), len(auditor.audit.skipped)
        for item in read_log(path, progress):
            auditor.add(item)
        if len(auditor.audit.rows) == rows:
            first = auditor.audit.skipped[skipped]
            raise LogError(f"{first.file}: no request can be read (line {first.line}: {first.reason.rstrip('.')}).")
    return auditor.finish()


class Auditor:
    def __init__(self, *, what_if: bool = False, priced: bool = True, profile: Mapping[str, Any] | None = None) -> None:
        self.audit, self._priced = Audit(), priced
        self._reader = CallReader(profile)
        self._lineage, self._server, self._thinking = Lineage(), Server(), Thinking()
        self._replay = Replay(self._reader) if what_if else None
        self._findings: dict[str, Finding] = {}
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
        audit.conversations += parent is None
        audit.forgotten += parent is None and call.reply_start is not None and self._lineage.has_forgotten
        conversation = parent.conversation if parent else audit.conversations
        moment = self._moment(exchange, call, parent)
        pause = max(0, moment.now - parent.now) if parent and exchange.time is not None else None
        where = (len(audit.rows) + 1, exchange.file, exchange.line, call.model, conversation)
        row = Row(*where, parent.number if parent else None, pause, exchange.status, usage, _NOTHING, _NOTHING, faults)
        audit.rows.append(row)
        if usage is None and (exchange.status or 0) >= 400:  # neither billed nor cached
            return
        other = parent or self._nearest(call)
        earlier, prior_scale = other.call if other else None, parent.scale if parent else 1.0
        # With server-side tools, usage is the sum over several passes, and tells no length.
        measured = None if _ran_server_tools(exchange) else usage
        scale = _scale(call, measured) or prior_scale
        outcome = self._server.serve(call, earlier, moment, _scale_for_minimum(call, usage, scale))
        row.predicted = predicted_usage(call.chain, outcome, call.profile, prior_scale)
        expected = predicted_usage(call.chain, outcome, call.profile, scale)
        row.billed = usage if usage and usage.read is not None else expected
        if row.billed is measured:
            self._server.cache.calibrate(call.chain, outcome, row.billed, call.profile)
        price = partial(self._price, logged, call)
        if other:
            case = Case(call, other, outcome, expected, usage, pause if parent else moment.now - other.now, scale)
            if miss := case.follow_up_miss() if parent else case.first_miss():
                self._book(row, miss, price)
        audit.usage += row.billed
        audit.cost = audit.cost.plus(price(row.billed))
        audit.modelled += row.billed is not usage
        stored = max(outcome.writes, default=outcome.hit)
        stored = stored if call.chain.keys[stored] in self._server.cache.entries else -1
        named = (row.number, conversation, exchange.conversation)
        sent = Sent(*named, call, *moment, stored, scale, row.follows)
        handles = [exchange.response_id, logged.parts.continues if logged.parts.open_ended else None]
        self._lineage.add(sent, list(filter(None, handles)), parent)
        if self._replay:
            self._replay.add(logged, sent, earlier, price)

    def _moment(self, exchange: Exchange, call: Call, parent: Sent | None) -> Moment:
        if exchange.time is None:
            return Moment(now := max(self._clock, parent.ready if parent else 0), min(now, self._clock))
        self._origin = exchange.time if self._origin is None else self._origin
        self._clock = now = exchange.time - self._origin
        self.audit.timed = True
        ready = now + min(_FIRST_BYTE, _FIRST_BYTE if exchange.duration is None else exchange.duration)
        # A request that holds the reply to another was sent after it, whatever a coarse clock says.
        is_later = parent and len(call.messages) > len(parent.call.messages)
        return Moment(max(now, parent.ready) if parent and is_later else now, ready)

    def _nearest(self, call: Call) -> Sent | None:
        """The recent request with which a new conversation has the most in common."""
        return max(
            self._lineage.recent(), key=lambda sent: common_length(sent.call.chain.keys, call.chain.keys), default=None
        )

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

    def _book(self, row: Row, miss: Miss, price: Callable[[Usage], Cost]) -> None:
        across = row.follows is None and miss.cause != "concurrent"
        title, fix = advice(miss, across_conversations=across)
        finding = self._findings.setdefault(title, Finding(miss.cause, title, fix, across))
        row.cause, row.finding, row.billed_again = None if across else miss.cause, finding, miss.billed_again
        finding.requests.append(row.number)
        finding.changed += miss.changed
        finding.billed_again += miss.billed_again
        finding.cost = finding.cost.plus(price(row.billed)).plus(price(_if_read(row.billed, miss.billed_again)), -1)
        if len(finding.examples) < _MOST_EXAMPLES:
            finding.examples.append((row.number, miss))


def _ran_server_tools(exchange: Exchange) -> bool:
    usage = exchange.usage or {}
    return isinstance(used := usage.get("server_tool_use"), dict) and any(used.values())


def _scale(call: Call, usage: Usage | None) -> float | None:
    scale = usage.total / max(1, call.chain.tokens()) if usage else 0
    return scale if _PLAUSIBLE_SCALE[0] <= scale <= _PLAUSIBLE_SCALE[1] else None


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
