"""The request as written: what goes out when warmprompt is off, in shadow mode, or has failed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter, is_
from typing import Any

from ..assembly.evaluation import Evaluation
from ..assembly.order import USER_TURN
from ..errors import RequestError
from ..plain import Json
from ..wire import wire_for
from ..wire.base import Parts, Wire, field
from ..wire.copying import Copier
from ..wire.history_modes import AfterResponse, InConversation, InThread
from .content.history import KeyMemory, MessageReader
from .content.system import is_attribution, system_message
from .content.thinking import ThinkingRules, check_thinking, head_key, signatures_in
from .content.tools import deferred_tools, tool_blocks
from .live import LiveState
from .setup import Setup
from .state.branches import recorded_under
from .state.state import State

_RETRACTION = (
    "From here on, each request's instructions are current. "
    "Where a <prompt-section> or <prompt-update> above differs from them, it no longer applies."
)


async def plain_request(body: Json, setup: Setup, live: LiveState, *, can_wait: bool) -> Json:
    """Return the request with the current sections as a plain head, and without thinking that is known to be invalid.

    It is `body` itself if neither changes anything.
    """
    wire = wire_for(setup.options.api)
    try:
        parts = wire.parse(body)
    except (AttributeError, KeyError, TypeError, RequestError):
        if setup.definition.sections:
            raise
        return body  # there is nothing to add, and the provider can say what is wrong
    profile = setup.options.profile(parts.model)
    if not body.get("thread"):  # whose betas and top-level marker must be the same on every request
        profile = replace(
            profile, markers=False, refuses_markers=False, inline_tools=False, global_scope=False, clear_at=False
        )
    system, messages = _without_boundary(parts, wire, setup.definition.boundary), parts.messages
    if setup.definition.sections:
        system, messages = await _with_sections(system, parts, setup, live, can_wait=can_wait)
    if (profile.binds_thinking and live.state.bindings) or setup.habits.refused_thinking:
        with suppress(RequestError):  # the provider can say what is wrong with it
            messages = _without_invalid_thinking(messages, system, parts, setup, live)
    if system is parts.system_messages and messages is parts.messages:
        return body
    return wire.assemble(body, parts.tools, system, messages, profile)


def with_held_text_retracted(body: Json, setup: Setup, state: State) -> Json | None:
    """Return the request with a message that outdates the sections and notes that a server holds, if it holds any.

    A note claims to override all else, and so would outrank `instructions` that have changed since.
    """
    if not state.branches or not (body.get("previous_response_id") or body.get("conversation")):
        return None
    wire = wire_for(setup.options.api)
    try:
        parts = wire.parse(body)
        roles = [wire.role(dict(wire.mapping(item))) for item in parts.messages]
    except (AttributeError, KeyError, TypeError, RequestError):
        return None  # the provider can say what is wrong
    if not isinstance(parts.history, AfterResponse | InConversation):
        return None
    recorded = recorded_under(parts.history.id, state.branches)
    if recorded is None:
        return None
    branch, end = recorded
    # A conversation also holds any later request that got through.
    held = branch.sent if isinstance(parts.history, InConversation) else branch.sent[:end]
    has_notes = any(each.lasting for each in held)
    has_sections = branch.head.is_held and bool(setup.definition.sections)
    if not (has_notes or has_sections):
        return None
    at = len(roles)
    while at and roles[at - 1] == "system":  # a directive, such as one to compact, stays last
        at -= 1
    retraction = wire.message("system", [wire.text(_RETRACTION)])
    return body | {"input": [*parts.messages[:at], retraction, *parts.messages[at:]]}


def thinking_in(body: Json, setup: Setup) -> list[int]:
    """Return the digests of the signatures of a request's thinking blocks."""
    wire = wire_for(setup.options.api)
    reader = MessageReader(wire, KeyMemory(), sorts_arguments=False)
    return [
        each for at, message in enumerate(wire.parse(body).messages) for each in signatures_in(reader.read(message, at))
    ]


def _without_boundary(parts: Parts, wire: Wire, boundary: str) -> list[Any]:
    if not any(boundary in (field(part, "text") or "") for part in parts.system):
        return parts.system_messages
    system = []
    for message in Copier(wire).copy(parts.system_messages):
        cleaned = [
            part | {"text": text.replace(boundary, "")} if (text := wire.text_of(part)) else part
            for part in wire.parts(message)
        ]
        system.append(
            wire.with_parts(message, [part for part in cleaned if wire.text_of(part) != ""]) if cleaned else message
        )
    return system


async def _with_sections(
    system: list[Any], parts: Parts, setup: Setup, live: LiveState, *, can_wait: bool
) -> tuple[list[Any], list[Any]]:
    """Trusted sections go before the caller's own system prompt, and the others in a user message."""
    wire, definition, wording = (
        wire_for(setup.options.api),
        setup.definition,
        setup.options.profile(parts.model).wording,
    )
    values = await Evaluation(definition, setup.context, live.state.touched, {}, can_wait=can_wait).values(
        {}, refresh=False
    )
    by_zone = groupby(definition.passages(values), attrgetter("zone"))
    zones = {zone: "\n\n".join(passage.shown(wording) for passage in passages) for zone, passages in by_zone}
    untrusted, messages = zones.pop(USER_TURN, None), list(parts.messages)
    ours = [*map(wire.text, zones.values())]
    if isinstance(parts.history, InThread):  # after a paused turn, nothing may be added
        messages += [wire.message("user", ours)] if messages and ours else []
    elif ours:
        system = _with_head(Copier(wire).copy(system), ours, wire)
    if untrusted:
        messages.insert(len(messages) if parts.continues else 0, wire.message("user", [wire.text(untrusted)]))
    return system, messages


def _with_head(system: list[Json], ours: list[Json], wire: Wire) -> list[Json]:
    joins_first = bool(system) and "name" not in system[0] and bool(wire.parts(system[0]))
    first, rest = (system[0], system[1:]) if joins_first else (wire.system_message(None, among_messages=False), system)
    own = wire.parts(first)
    stays_first = 1 if own and is_attribution(wire.text_of(own[0]) or "") else 0
    parts = [*own[:stays_first], *ours, *own[stays_first:]]
    if wire.prefers_strings and all(part.keys() == {"type", "text"} for part in parts):
        return [first | {wire.content_key: "\n\n".join(part["text"] for part in parts)}, *rest]
    return [wire.with_parts(first, parts), *rest]


def _without_invalid_thinking(
    messages: list[Any], system: list[Any], parts: Parts, setup: Setup, live: LiveState
) -> list[Any]:
    wire, state, work, refused = wire_for(setup.options.api), live.state, live.work, setup.habits.refused_thinking
    history = work.history.updated(messages, MessageReader(wire, state.keys, sorts_arguments=False))
    toolset = work.toolset.updated(wire, parts.tools, (text for branch in state.branches for text in branch.tools))
    live.work = replace(work, history=history, toolset=toolset)
    head = [block for message in Copier(wire).copy(system) for block in system_message(wire, message).blocks]
    signatures = (each for message in history.messages if message.has_thinking for each in signatures_in(message))
    rules = ThinkingRules(
        wire=wire,
        head_key=head_key([*tool_blocks(wire, toolset.texts), *head]),
        deferred_tools=deferred_tools(wire, toolset.texts),
        binds=setup.options.profile(parts.model).binds_thinking and not parts.continues,
        omitted=frozenset(filter(refused.holds, signatures)),
        bindings=state.bindings,
        summaries=state.summaries,
        judge=lambda place: None,
        keeps_foreign=lambda index: True,
    )
    checked = check_thinking(history.messages, rules, None).messages
    if all(map(is_, checked, history.messages)):
        return messages
    return [
        given if after is before else after.payload
        for given, before, after in zip(messages, history.messages, checked, strict=True)
    ]
