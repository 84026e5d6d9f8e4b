"""The request that goes out when laying it out has failed. It depends on no state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..assembly.evaluation import Evaluation
from ..assembly.order import USER_TURN
from ..conversation.content.head import Head
from ..conversation.setup import Setup
from ..errors import RequestError
from ..plain import Json
from ..wire import wire_for
from ..wire.base import field
from ..wire.history_modes import InThread


async def plain_request(body: Json, setup: Setup, touched: Sequence[str], *, can_wait: bool) -> Json:
    """The current sections as a plain head, before the caller's own system prompt, and no bound thinking."""
    definition, options = setup.definition, setup.options
    wire = wire_for(options.api)
    try:
        parts = wire.parse(body)
    except RequestError:
        if definition.sections:
            raise
        return body  # there is nothing to add, and the provider can say what is wrong
    profile = options.profile(parts.model)
    if not body.get("thread"):  # whose betas and top-level marker must be the same on every request
        profile = replace(profile, markers=False, inline_tools=False, global_scope=False, caches_instructions=True)
    values = await Evaluation(definition, setup.context, touched, {}, can_wait=can_wait).values({}, refresh=False)
    head = Head(tuple(definition.passages(values)), profile.wording, explains_notes=False)
    own = [
        part if (text := wire.plain_text(part)) is None else {**part, "text": text.replace(definition.boundary, "")}
        for part in parts.system
    ]
    system = [*map(wire.text, head.system_zones.values()), *(part for part in own if wire.plain_text(part) != "")]
    key, thinker = ("type", "reasoning") if options.api == "openai-responses" else ("role", "assistant")
    messages = [
        wire.without_thinking(message) if profile.binds_thinking and field(message, key) == thinker else message
        for message in parts.messages
    ]
    if isinstance(parts.history, InThread):  # after a paused turn, nothing may be added
        messages += [wire.message("user", system)] if messages and system else []
        system = []
    if untrusted := head.zones.get(USER_TURN):
        messages.insert(len(messages) if parts.continues else 0, wire.message("user", [wire.text(untrusted)]))
    return wire.assemble(body, parts.tools, system, messages, profile)
