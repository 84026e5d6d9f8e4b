"""The request that goes out when laying it out has failed. It depends on no state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..assembly.facts import Head
from ..assembly.order import USER_TURN
from ..conversation.options import Options
from ..conversation.recipe import Recipe
from ..conversation.values import Evaluation
from ..errors import RequestError
from ..plain import Json
from ..wire import wire_for
from ..wire.base import field


async def plain_request(
    body: Json, recipe: Recipe, options: Options, context: Any, touched: Sequence[str], *, can_wait: bool
) -> Json:
    """The current sections as a plain head, before the caller's own system prompt, and no bound thinking."""
    wire = wire_for(options.api)
    try:
        parts = wire.parse(body)
    except RequestError:
        if recipe.sections:
            raise
        return body  # there is nothing to add, and the provider can say what is wrong
    profile = options.profile(parts.model)
    if not body.get("thread"):  # whose betas and top-level marker must be the same on every request
        profile = replace(profile, markers=False, inline_tools=False, global_scope=False, caches_instructions=True)
    values = await Evaluation(recipe, context, touched, {}, can_wait=can_wait).values({}, again=False)
    head = Head(tuple(recipe.facts(values)), profile.wording, explains_notes=False)
    own = [
        part if (text := wire.plain_text(part)) is None else {**part, "text": text.replace(recipe.boundary, "")}
        for part in parts.system
    ]
    system = [*map(wire.text, head.system_zones.values()), *(part for part in own if wire.plain_text(part) != "")]
    key, thinker = ("type", "reasoning") if options.api == "openai-responses" else ("role", "assistant")
    messages = [
        wire.without_thinking(message) if profile.binds_thinking and field(message, key) == thinker else message
        for message in parts.messages
    ]
    if parts.head_is_fixed:  # after a paused turn, nothing may be added
        messages += [wire.message("user", system)] if messages and system else []
        system = []
    if untrusted := head.zones.get(USER_TURN):
        messages.insert(len(messages) if parts.continues else 0, wire.message("user", [wire.text(untrusted)]))
    return wire.assemble(body, parts.tools, system, messages, profile)
