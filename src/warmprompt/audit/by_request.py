"""Audits calls whose requests the log holds exactly, by replaying them against the simulated cache."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cachetools import FIFOCache

from ..cache.simulate import measured_scale
from ..errors import RequestError
from ..prices import Rates, base_token_rates, rates_for
from ..profiles import Profile
from ..usage import Usage
from ..wire.copying import checked
from ..wire.history_modes import InConversation
from .causes import Case
from .compaction import has_new_summary, is_compaction
from .dialects import output_of, tool_input_of
from .entries import LogEntry, Skipped
from .lineage import Lineage, Sent
from .openings import Opening, ShortOpenings
from .requests import AuditedRequest, ParsedEntry, RequestReader, parse_entry
from .results import Audit, Miss, Row, loss_of, new_row
from .serving import FIRST_BYTE, Moment, Served, Server, marks_of
from .unread import UnreadWrites
from .variants import AS_LOGGED, WARMPROMPT
from .violations import Thinking, drops_stale_thinking, violations

if TYPE_CHECKING:
    from .replay import Replay

_MOST_REFUSED = 1000
_NOTHING = Usage(0, 0, 0)
_PRICE_OPTIONS = ("service_tier", "speed")
_SERVER_TOOLS = ("web_search_", "web_fetch_", "code_execution_", "tool_search_tool_")


class _Twin(NamedTuple):
    """A first request with the messages of an earlier one: a repeat, or another user. Only later requests tell."""

    row: Row
    rates: Rates
    is_identical: bool
    as_repeat: Miss | None
    as_first: Miss | None


class RequestAuditor:
    """One pass over logged requests, in bounded memory. It appends a row for each to the audit."""

    def __init__(self, audit: Audit, *, what_if: bool, priced: bool, profile: Mapping[str, Any] | None) -> None:
        self._audit, self._priced = audit, priced
        self._reader = RequestReader(profile)
        self._lineage, self._server = Lineage(), Server()
        self._thinking, self._unread = Thinking(), UnreadWrites()
        self._openings = ShortOpenings()
        self._what_if = what_if
        self._twins: list[_Twin] = []
        self._continued: set[int] = set()  # request numbers
        #: The conversations of refused first requests, by their last key.
        self._refused: FIFOCache[int, int] = FIFOCache(_MOST_REFUSED)
        self._origin: float | None = None
        self._clock = 0.0  # since the log's first time; a request without one counts as sent with the last

    def add(self, entry: LogEntry) -> Row:
        """Audit one request. Raises WarmpromptError, and leaves no trace, if it has not its API's shape."""
        parsed = parse_entry(entry)
        profile = self._reader.profile(parsed)
        if self._openings.can_wait(parsed, profile) and parsed.usage:
            return self._set_aside(parsed, parsed.usage, profile)
        self._serve_openings()

        continues = parsed.parts.continues
        held = self._lineage.holder(continues) if continues else None
        request = self._reader.read(parsed, held.request if held else None)
        parent = held if continues else self._lineage.parent(request, entry.conversation)
        faults = checked("The request", lambda: self._violations(parsed, request, parent))
        if entry.usage and parsed.usage is None:
            reason = f"the usage is unknown, since it has no input count of the {parsed.api} API"
            self._audit.warnings.append(Skipped(entry.file, entry.line, reason))

        holds_reply = parent is not None and len(request.messages) > len(parent.request.messages)
        moment = self._moment(entry, parent, holds_reply=holds_reply)
        row = self._new_row(parsed)
        row.violations = faults
        self._link(row, entry, request, parent, moment)
        if parsed.usage is None and (entry.status or 0) >= 400:  # neither billed nor cached
            self._note_refusal(row, request)
        else:
            self._serve(row, parsed, request, parent, moment)
        return row

    def finish(self) -> None:
        """Settle what only the whole log tells: which twins are repeats, and which writes were never read."""
        rows, merged = self._audit.rows, dict[int, int]()
        for twin in self._twins:
            row = twin.row
            earlier = rows[(row.follows or 0) - 1]
            # Of identical requests the newest is continued first, so that alone shows no second user.
            if earlier.number in self._continued or (row.number in self._continued and not twin.is_identical):
                row.follows = row.pause = None
            else:
                merged[row.conversation] = merged.get(earlier.conversation, earlier.conversation)
            _book(row, twin.as_repeat if row.follows else twin.as_first, twin.rates)
        self._twins.clear()
        if merged:
            for row in rows:
                row.conversation = merged.get(row.conversation, row.conversation)
        self._unread.finish()

    @cached_property
    def _replay(self) -> Replay:
        from .replay import Replay  # it loads all of the core, which transcripts do without

        return Replay(self._reader)

    def _set_aside(self, parsed: ParsedEntry, usage: Usage, profile: Profile) -> Row:
        """Bill a first request that is too short to be cached, without laying it out."""
        row, tokens = self._new_row(parsed), usage.total
        rates = self._rates(parsed, tokens, profile)
        row.billed, row.predicted = usage, Usage(0, 0, tokens) if usage.written else usage
        row.cost, row.in_dollars = rates.cost(usage), rates.in_dollars
        if self._what_if and not parsed.entry.prepared:
            row.replayed = {AS_LOGGED: row.cost, WARMPROMPT: row.cost}
        self._openings.add(Opening(row, parsed, self._moment(parsed.entry, None, holds_reply=False)))
        return row

    def _serve_openings(self) -> None:
        for row, parsed, moment in self._openings.take():
            with suppress(RequestError):  # the provider took it, so it stays billed
                self._serve(row, parsed, self._reader.read(parsed), None, moment)

    def _violations(self, parsed: ParsedEntry, request: AuditedRequest, parent: Sent | None) -> tuple[str, ...]:
        checks_thinking = request.profile.binds_thinking and not parsed.parts.continues
        if checks_thinking and parent:
            self._thinking.learn(request, parent.request)
        if parsed.usage is not None or (parsed.entry.status or 400) < 300:  # the provider took it
            return ()
        is_sound = parent is not None and not self._row_of(parent).violations
        found = list(violations(parsed, request, parent.request if parent and is_sound else None))
        if checks_thinking and not drops_stale_thinking(parsed.body):
            found += self._thinking.violations(request)
        return tuple(dict.fromkeys(found))

    def _moment(self, entry: LogEntry, parent: Sent | None, *, holds_reply: bool) -> Moment:
        if entry.time is None:
            now = max(self._clock, parent.ready if parent else 0)
            return Moment(now, ready=min(now, self._clock))
        if self._origin is None:
            self._origin = entry.time
        now = entry.time - self._origin
        if now < self._clock:
            self._audit.backwards += 1
        self._clock = now
        ready = now + (FIRST_BYTE if entry.duration is None else min(FIRST_BYTE, entry.duration))
        # A request that holds the reply to another was sent after it, whatever a coarse clock says.
        if parent and holds_reply:
            now = max(now, parent.ready)
        return Moment(now, ready)

    def _new_row(self, parsed: ParsedEntry) -> Row:
        """Append a request's row. Until the audit ends, a conversation has the number of its first request."""
        entry, number = parsed.entry, len(self._audit.rows) + 1
        row = new_row(number, entry, model=parsed.parts.model, conversation=number, billed=_NOTHING)
        row.usage, row.predicted = parsed.usage, _NOTHING
        if entry.usage:
            row.output = output_of(entry.usage)
        self._audit.rows.append(row)
        return row

    def _link(self, row: Row, entry: LogEntry, request: AuditedRequest, parent: Sent | None, moment: Moment) -> None:
        """Put a row into its conversation."""
        if parent and not _is_twin(entry, request, parent):
            row.conversation = parent.conversation
        elif self._refused:
            row.conversation = self._refused.pop(request.chain.keys[-1], row.number)
        if parent:
            row.follows = parent.number
            row.pause = None if entry.time is None else max(0, moment.now - parent.now)
        elif request.reply_start is not None and (self._lineage.has_forgotten or self._openings.has_forgotten):
            self._audit.forgotten += 1

    def _note_refusal(self, row: Row, request: AuditedRequest) -> None:
        if request.reply_start is None:
            row.follows = row.pause = None
            self._refused[request.chain.keys[-1]] = row.conversation

    def _serve(
        self, row: Row, parsed: ParsedEntry, request: AuditedRequest, parent: Sent | None, moment: Moment
    ) -> None:
        """Put an answered request to the simulator, bill it, explain its miss, and remember it."""
        usage, other = parsed.usage, parent or self._lineage.nearest(request)
        ran_server_tools = _ran_server_tools(parsed)
        prior_scale = parent.scale if parent else 1.0
        # With server-side tools, usage is the sum over several passes, and tells no length.
        scale = measured_scale(request.chain, None if ran_server_tools else usage) or prior_scale
        served = self._server.serve(
            request, other.request if other else None, moment, scale=_scale_for_minimum(request, usage, scale)
        )
        expected = _bill(row, parsed, served, scale=scale, prior_scale=prior_scale)
        if usage and usage.read is not None:
            self._calibrate(served, usage, expected if ran_server_tools else None)
        rates = self._rates(parsed, row.billed.total, request.profile)
        row.cost, row.in_dollars = rates.cost(row.billed), rates.in_dollars

        if other:
            pause = row.pause if parent else moment.now - other.now
            case = Case(served, other, entry=parsed.entry, usage=usage, predicted=expected, pause=pause, scale=scale)
            # What a request sent later has stored was not there to be shared.
            could_share = other.now <= moment.now + FIRST_BYTE or served.outcome.cause == "concurrent"
            self._explain(row, case, rates, request=request, parent=parent, could_share=could_share, entry=parsed.entry)
        self._unread.add(row, served, rates, parent=self._row_of(parent) if parent else None)
        sent = self._remember(row, parsed, served, parent, moment, scale=scale)
        if self._what_if:
            row.replayed = self._replay.costs(parsed, sent, other, partial(self._rates, parsed, row.billed.total))

    def _calibrate(self, served: Served, usage: Usage, expected: Usage | None) -> None:
        """Give the new entry its reported length. `expected` is given where server-side tools inflate the reads."""
        if expected:
            if usage.read and not usage.written:  # the entry is as it was
                return
            # Each pass reads the prefix again, but writes only what is new.
            usage = Usage(read=min(usage.read or 0, expected.read or 0), written=usage.written, uncached=0)
        self._server.cache.calibrate(served.request.chain, served.outcome, usage, served.request.profile)

    def _explain(
        self,
        row: Row,
        case: Case,
        rates: Rates,
        *,
        request: AuditedRequest,
        parent: Sent | None,
        could_share: bool,
        entry: LogEntry,
    ) -> None:
        if parent is None:
            _book(row, case.first_miss() if could_share else None, rates)
        elif _is_twin(entry, request, parent):
            twin = _Twin(
                row=row,
                rates=rates,
                is_identical=request.chain.keys[-1] == parent.request.chain.keys[-1],
                as_repeat=case.follow_up_miss(),
                as_first=case.first_miss() if could_share else None,
            )
            self._twins.append(twin)
        elif "compacted" in entry.incidents:
            row.is_compaction, row.compaction_cost = True, loss_of(rates, row.billed, row.billed.total)
        elif (miss := case.follow_up_miss()) and miss.difference and is_compaction(request, parent):
            row.is_compaction = True
            row.compaction_cost = loss_of(rates, row.billed, miss.changed + miss.billed_again)
        else:
            _book(row, miss, rates)

    def _remember(
        self, row: Row, parsed: ParsedEntry, served: Served, parent: Sent | None, moment: Moment, *, scale: float
    ) -> Sent:
        entry, request = parsed.entry, served.request
        stored = max(served.outcome.writes, default=served.outcome.hit)
        sent = Sent(
            number=row.number,
            conversation=row.conversation,
            name=entry.conversation,
            request=request,
            now=moment.now,
            ready=moment.ready,
            duration=entry.duration,
            stored=stored if request.chain.keys[stored] in self._server.cache.entries else -1,
            scale=scale,
            length=parsed.usage.total if parsed.usage else None,
            has_new_summary=has_new_summary(row, request, parent),
        )
        handles = [entry.response_id] if entry.response_id else []
        if isinstance(parsed.parts.history, InConversation):
            handles.append(parsed.parts.history.id)
        self._lineage.add(sent, handles, parent)
        if parent and parent.is_continued:
            self._continued.add(parent.number)
        return sent

    def _rates(self, parsed: ParsedEntry, tokens: int, profile: Profile) -> Rates:
        if not self._priced:
            return base_token_rates(profile)
        body, variant = parsed.body, []
        for key in _PRICE_OPTIONS:
            if key in body and isinstance(body[key], str):
                variant.append((key, body[key]))
        return rates_for(parsed.parts.model, profile, tokens=tokens, when=parsed.entry.time, variant=tuple(variant))

    def _row_of(self, sent: Sent) -> Row:
        return self._audit.rows[sent.number - 1]


def _is_twin(entry: LogEntry, request: AuditedRequest, parent: Sent | None) -> bool:
    return parent is not None and request.reply_start is None and not entry.conversation


def _bill(row: Row, parsed: ParsedEntry, served: Served, *, scale: float, prior_scale: float) -> Usage:
    """Give a row its predicted and billed usage. Return the prediction that knows this request's own length."""
    usage = parsed.usage
    predicted = served.usage(prior_scale)
    expected = predicted if scale == prior_scale else served.usage(scale)
    row.predicted = usage if predicted == usage else predicted  # rows are kept to the end
    if usage and (usage.read is not None or parsed.entry.counts):
        row.billed = usage
    else:
        row.billed, row.is_modelled = expected, True
        if usage and usage.total > expected.total:  # what server-side tools fetched, or what the estimate cannot see
            row.billed = expected + Usage(uncached=usage.total - expected.total)
    return expected


def _book(row: Row, miss: Miss | None, rates: Rates) -> None:
    if miss:
        row.miss, row.loss = miss, loss_of(rates, row.billed, miss.billed_again)
        row.is_across_conversations = row.follows is None and miss.cause != "concurrent"


def _ran_server_tools(parsed: ParsedEntry) -> bool:
    usage = parsed.entry.usage or {}
    if "server_tools" in parsed.entry.incidents or tool_input_of(usage):
        return True
    used = usage.get("server_tool_use")
    if not isinstance(used, dict):
        return False
    # Only searches and fetches are counted there, so the field's presence is all that shows a run of code.
    return any(used.values()) or any(str(tool.get("type")).startswith(_SERVER_TOOLS) for tool in parsed.parts.tools)


def _scale_for_minimum(request: AuditedRequest, usage: Usage | None, scale: float) -> float:
    """Raise the scale if need be: a provider that cached something has shown that the prefix reaches its minimum."""
    minimum = request.profile.minimum
    if usage and (usage.read or 0) + (usage.written or 0) >= minimum > 0 and (marks := marks_of(request)):
        return max(scale, (minimum + 1) / max(1, request.chain.tokens(max(marks))))
    return scale
