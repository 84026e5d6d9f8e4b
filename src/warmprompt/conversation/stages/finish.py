"""Last: write the request in its API's form, and the branch that remembers it."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import attrgetter

from ...events import Event
from ...plain import Json
from ...wire.copying import Copier
from ..content.notes import joined
from ..content.tools import tool_message
from ..state.branches import Branch
from ..state.state import WorkCache
from .edit import EditedHistory
from .evaluate import SectionValues
from .mark import MarkerPlan
from .match import Match
from .parse import ParsedRequest
from .predict import Prediction
from .render import Rendered
from .update import Update

_UNCACHED_HEAD = (
    "This continuation has the head in `instructions`, which this model bills in full on every call. "
    "Send the whole history once, without `conversation` or `previous_response_id`, and continue from that response."
)
_OWN_NOTE = "The history holds one of warmprompt's notes. Keep your own history, not what prepare() returned."


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A request that is ready to send, with what each stage found. Nothing is remembered until it is committed."""

    body: Json
    request: ParsedRequest
    match: Match
    values: SectionValues
    update: Update
    rendered: Rendered
    markers: MarkerPlan
    prediction: Prediction
    branch: Branch
    replaces: Branch | None  #: The branch that the new one wholly contains.
    work: WorkCache
    events: tuple[Event, ...]


def finish(
    request: ParsedRequest,
    match: Match,
    values: SectionValues,
    update: Update,
    history: EditedHistory,
    *,
    rendered: Rendered,
    markers: MarkerPlan,
    prediction: Prediction,
    section_events: Sequence[Event],
) -> Prepared:
    """Gather the stages' results."""
    body = _body(request, update, history, rendered, markers)
    events = [*values.events, *update.events, *section_events, *history.events, *markers.events]
    if request.wire.leaves_head_uncached(body, request.profile):
        events.append(Event("uncached", _UNCACHED_HEAD))
    if prediction.cause == "messages_changed" and _holds_our_note(request, match):
        events.append(Event("violation", _OWN_NOTE))
    head = update.head
    if request.is_inline and head.among_messages != request.wire.holds_head(request.parts, request.profile):
        head = replace(head, among_messages=not head.among_messages)  # the model changed
    continued = None if request.is_inline else match.branch
    branch = Branch(
        head=head,
        tools=update.tools.declared,
        keys=continued.keys if continued else request.history.keys[: request.reply_index],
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
        update=update,
        rendered=rendered,
        markers=markers,
        prediction=prediction,
        branch=branch,
        replaces=match.branch if update.keeps_head and _contains(branch, match, request) else None,
        work=WorkCache(
            history=request.history,
            toolset=request.toolset,
            system=history.system,
            annotated=rendered.annotated,
            chain=rendered.chain,
        ),
        events=tuple(events),
    )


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
    typed = request.toolset.typed(request.parts.tools)
    tools = [typed.get(text) or json.loads(text) for text in update.tools.declared]
    in_prefix = [i for i, text in enumerate(update.tools.declared) if tool_message(wire, text).blocks[0].kind == "tool"]
    for at, index in zip(row.tools, in_prefix, strict=True):
        if at in edits:
            tools[index] = wire.tool_with_marker(tools[index], edits[at])
    system = Copier(wire).copy(history.system.payload)
    if in_system := {row.blocks[at].part: ttl for at, ttl in edits.items() if at in row.system}:
        system = wire.with_markers(system, in_system)
    messages: list[Json] = list(map(attrgetter("payload"), rendered.messages))
    ends = list(accumulate(map(len, map(attrgetter("blocks"), rendered.messages))))
    by_message: defaultdict[int, dict[int, str | None]] = defaultdict(dict)
    for at, ttl in edits.items():
        if at in row.messages:
            by_message[bisect_right(ends, at - row.messages.start)][row.blocks[at].part] = ttl
    for index, by_part in by_message.items():
        messages[index] = wire.with_markers(messages[index], by_part)
    body = wire.assemble(request.body, tools, wire.parts(system), messages, request.profile)
    if update.tools.allowed is not None:
        body = wire.restricted(body, [json.loads(text) for text in update.tools.allowed])
    return body


def _contains(new: Branch, match: Match, request: ParsedRequest) -> bool:
    """Whether the new branch holds all of the matched one."""
    old = match.branch
    if old is None or old.digests != new.digests:
        return False
    if match.shared_messages != len(old.keys) or len(new.sent) < len(old.sent):
        return False
    counterpart = new.sent[len(old.sent) - 1]
    # On a server, a branch that says the same is still another reply, with another id.
    return counterpart == old.sent[-1] if request.is_inline else counterpart is old.sent[-1]


def _holds_our_note(request: ParsedRequest, match: Match) -> bool:
    if match.branch is None or not request.is_inline:
        return False
    notes = tuple(joined(each.note, match.branch.head.wording) for each in match.branch.sent if each.note)
    differing = request.messages[match.shared_messages : match.shared_messages + 2]
    return any(block.text.endswith(notes) for message in differing for block in message.blocks)
