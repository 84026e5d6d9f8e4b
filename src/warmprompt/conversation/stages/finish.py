"""Last: write the request in its API's form, and the branch that remembers it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from ...cache.rows import Row
from ...events import Event
from ...habits.habit import Trace
from ...plain import Json, shallow_copy
from ...wire.base import Wire
from ...wire.copying import Copier
from ..content.history import Message, opening_of
from ..content.notes import joined
from ..content.tools import parsed_tools, tool_message
from ..state.branches import Branch
from ..state.state import State, WorkCache
from .edit import EditedHistory
from .evaluate import SectionValues
from .mark import MarkerPlan
from .match.result import Match
from .observe import Observation
from .parse import ParsedRequest
from .predict import Prediction
from .render import Rendered
from .update.result import Update

_UNCACHED_HEAD = (
    "This continuation has the head in `instructions`, which this model bills in full on every call. "
    "Send the whole history once, without `conversation` or `previous_response_id`, and continue from that response."
)
_FORKS_OPTIONS = (
    "This fork cannot read its parent's cache, because an option differs, such as prompt_cache_key. Send the parent's."
)
_OWN_NOTE = "The history holds one of warmprompt's notes. Keep your own history, not what prepare() returned."


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A request that is ready to send, with what each stage found. Nothing is remembered until it is committed."""

    body: Json
    request: ParsedRequest
    match: Match
    values: SectionValues
    observed: Observation
    update: Update
    history: EditedHistory
    rendered: Rendered
    markers: MarkerPlan
    prediction: Prediction
    branch: Branch
    replaces: Branch | None  #: The branch that the new one wholly contains.
    trace: Trace
    work: WorkCache
    events: tuple[Event, ...]


def finish(
    request: ParsedRequest,
    match: Match,
    values: SectionValues,
    observed: Observation,
    update: Update,
    *,
    history: EditedHistory,
    rendered: Rendered,
    markers: MarkerPlan,
    prediction: Prediction,
    section_events: Sequence[Event],
    state: State,
) -> Prepared:
    """Gather the stages' results."""
    body = _body(request, update, history, rendered, markers)
    events = [*values.events, *update.events, *section_events, *history.events, *markers.events]
    if not request.is_inline and request.wire.leaves_head_uncached(body, request.profile):
        events.append(Event("uncached", _UNCACHED_HEAD))
    if _holds_our_note(request, match):
        events.append(Event("violation", _OWN_NOTE))
    if prediction.cause == "settings_changed" and state.is_fork and not state.ledger.requests:
        events.append(Event("uncached", _FORKS_OPTIONS))
    continued = None if request.is_inline else match.branch
    branch = Branch(
        head=update.head,
        tools=update.tools.declared,
        keys=continued.keys if continued else request.history.keys[: request.reply_index],
        newest_turn=(request.turn_start, opening_of(request.messages, request.turn_start))
        if request.is_inline
        else None,
        sent=history.sent,
        values=values.by_section,
        allowances=values.allowances,
        digests=history.digests,
        gone_at=prediction.gone_at,
        visible=update.visible,
    )
    return Prepared(
        body=body,
        request=request,
        match=match,
        values=values,
        observed=observed,
        update=update,
        history=history,
        rendered=rendered,
        markers=markers,
        prediction=prediction,
        branch=branch,
        replaces=match.branch if update.keeps_head and _contains(branch, match, request) else None,
        trace=_trace(observed, update, history, rendered, markers, prediction),
        work=WorkCache(
            history=request.history,
            toolset=request.toolset,
            system=request.system,
            head=history.head,
            annotated=history.annotated,
            thinking=history.thinking,
            chain=rendered.chain,
        ),
        events=tuple(events),
    )


def _trace(
    observed: Observation,
    update: Update,
    history: EditedHistory,
    rendered: Rendered,
    markers: MarkerPlan,
    prediction: Prediction,
) -> Trace:
    head_keys = rendered.chain.keys[: rendered.row.messages.start]
    trace = shallow_copy(observed.trace)
    trace.arrangement, trace.head_digest = update.arrangement, update.head.digest
    trace.sightings = {key: sighting for key, sighting in markers.sightings.items() if key in head_keys}
    trace.stored, trace.chain_key = prediction.stored, rendered.chain.keys[-1]
    trace.marks = tuple(markers.marks.items())
    trace.cleared, trace.clearing_debt = history.clearing.until, history.clearing.debt
    return trace


def _body(
    request: ParsedRequest, update: Update, history: EditedHistory, rendered: Rendered, markers: MarkerPlan
) -> Json:
    wire, row, marks, own = request.wire, rendered.row, markers.marks, markers.own
    # A tool result or a document may hold several markers, so it is rewritten to hold the one that was counted.
    is_counted = request.profile.markers and request.profile.cache == "breakpoints"
    edits = {
        at: marks.get(at)
        for at in own.keys() | marks.keys()
        if marks.get(at) != own.get(at) or (is_counted and row.blocks[at].kind in ("result", "media", "other"))
    }
    system = _marked(wire, history.head.messages, row, row.system, edits)
    messages = _marked(wire, history.messages, row, row.messages, edits)
    tools = _tools(request, update, row, edits)
    body = wire.assemble(request.body, tools, Copier(wire).copy(system), messages, request.profile)
    if update.tools.allowed is not None:
        body = wire.restricted(body, [json.loads(text) for text in update.tools.allowed])
    if update.head.is_as_written:
        body = wire.with_text_as_given(body, request.body)
    if markers.automatic:
        body = wire.with_automatic_marker(body)
    if history.clears_on_server:
        until = history.clearing.until
        results = [
            index for index, each in enumerate(request.messages) for block in each.blocks if block.kind == "result"
        ]
        kept = sum(index >= until for index in results)
        body = wire.with_server_clearing(body, kept if kept < len(results) else None)
    return body


def _tools(request: ParsedRequest, update: Update, row: Row, edits: Mapping[int, str | None]) -> list[Json]:
    wire, declared = request.wire, update.tools.declared
    tools = parsed_tools(declared)
    if typed := request.toolset.typed(request.parts.tools):
        tools = [typed.get(text, tool) for text, tool in zip(declared, tools, strict=True)]
    for at in (at for at in edits if at in row.tools):
        in_prefix = [index for index, text in enumerate(declared) if tool_message(wire, text).blocks[0].kind == "tool"]
        index = in_prefix[at - row.tools.start]
        tools[index] = wire.tool_with_marker(tools[index], edits[at])
    return tools


def _marked(
    wire: Wire, messages: Sequence[Message], row: Row, positions: range, edits: Mapping[int, str | None]
) -> list[Json]:
    """The payloads of the messages whose blocks take these positions, with markers set or removed."""
    payloads: list[Json] = list(map(attrgetter("payload"), messages))
    index, start = len(messages), positions.stop  # of the message at hand; markers are mostly near the end
    by_message: defaultdict[int, dict[int, str | None]] = defaultdict(dict)
    for at in sorted(filter(positions.__contains__, edits), reverse=True):
        while start > at:
            index -= 1
            start -= len(messages[index].blocks)
        by_message[index][row.blocks[at].part] = edits[at]
    for index, by_part in by_message.items():
        payloads[index] = wire.with_markers(payloads[index], by_part)
    return payloads


def _contains(new: Branch, match: Match, request: ParsedRequest) -> bool:
    """Whether the new branch holds all of the matched one."""
    old = match.branch
    if old is None or old.digests != new.digests:
        return False
    if match.shared_messages != len(old.keys) or len(new.sent) < len(old.sent):
        return False
    counterpart = new.sent[len(old.sent) - 1]
    # On a server, a branch that says the same is still another reply, with another id.
    if not request.is_inline:
        return counterpart.receipt is old.sent[-1].receipt
    # An attempt with other latest-only text may yet get a reply whose thinking is bound to that text.
    is_same_attempt = counterpart.receipt is old.sent[-1].receipt or not request.profile.binds_thinking
    return counterpart == old.sent[-1] and is_same_attempt


def _holds_our_note(request: ParsedRequest, match: Match) -> bool:
    """Whether the caller has taken a prepared request for its history."""
    if match.branch is None or not request.is_inline or match.shared_messages == len(match.branch.keys):
        return False
    notes = tuple(joined(each.note, match.branch.head.wording) for each in match.branch.sent if each.note)
    differing = request.messages[match.shared_messages : match.shared_messages + 2]
    return any(block.text.endswith(notes) for message in differing for block in message.blocks)
