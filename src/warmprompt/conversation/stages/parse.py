"""Stage 1: read the caller's request, and check it against the provider's rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ...assembly.passages import Passage
from ...assembly.split import split_system
from ...cache.blocks import TokenCounter
from ...cache.rows import Settings
from ...errors import RequestError
from ...plain import Json
from ...profiles import Profile
from ...wire import wire_for
from ...wire.base import Parts, Wire
from ...wire.copying import Copier, checked
from ...wire.history_modes import HistoryMode, Inline
from ..content.history import History, Message, holds, note_target
from ..content.tools import Toolset
from ..setup import Options, Setup
from ..state.state import State, WorkCache


class AlreadyPreparedError(RequestError):
    """The request is one that `prepare` returned. A wrapped client sends it as it is."""


@dataclass(frozen=True, kw_only=True)
class ParsedRequest:
    """A caller's request in the form that the other stages read."""

    body: Mapping[str, Any]
    now: float
    head_only: bool  #: It is for pre-warming, and its messages stand in for any.
    wire: Wire
    parts: Parts
    profile: Profile
    counter: TokenCounter
    settings: Settings
    history: History
    key_orders: dict[frozenset[Any], tuple[Any, ...]]
    toolset: Toolset
    system: list[Passage]  #: The pieces of the caller's own system prompt.
    system_marks: Mapping[int, str]  #: The zones whose ends the caller marked.
    system_extras: list[Json]  #: Parts of it that are not plain text. They pass through, after the zones.
    reply_index: int  #: How many messages precede the reply. A prefill is part of the reply.
    takes_note: bool  #: A note is legal at its end.

    @property
    def mode(self) -> HistoryMode:
        return self.parts.history

    @property
    def is_inline(self) -> bool:
        """Whether the request holds its whole history."""
        return isinstance(self.parts.history, Inline)

    @property
    def messages(self) -> Sequence[Message]:
        return self.history.messages


def parse(
    body: Mapping[str, Any], setup: Setup, state: State, work: WorkCache, *, now: float, head_only: bool
) -> ParsedRequest:
    """Take a request apart. Messages and tools that are unchanged since the last request are only compared."""
    wire = wire_for(setup.options.api)
    parts = _parts(body, wire, setup.options)
    if head_only:
        parts = replace(parts, messages=[wire.message("user", [wire.text("warm-up")])])
    if not parts.messages and not parts.continues:
        raise RequestError("The request has no messages. A system prompt needs a user message after it.")
    profile = _profile(parts, setup.options)
    if isinstance(parts.history, Inline) and not profile.holds_history:
        parts = replace(parts, history=Inline())
    key_orders = dict(state.key_orders)
    history = work.history.updated(wire, parts.messages, Copier(wire, key_orders))
    texts, extras = checked("The system prompt", lambda: _system(wire, parts))
    if profile.wording.preamble and any(profile.wording.preamble in text for text, _ in texts):
        raise AlreadyPreparedError(
            "This request was prepared already. Keep your own history, and pass that to prepare() each time."
        )
    reply_index, takes_note = checked("The last reply", lambda: _place_for_reply(wire, history.messages))
    if not profile.notes_after_results and holds(history.messages[reply_index - 1 : reply_index], "result"):
        takes_note = False
    system, system_marks = split_system(texts, setup.definition.boundary)
    return ParsedRequest(
        body=body,
        now=now,
        head_only=head_only,
        wire=wire,
        parts=parts,
        profile=profile,
        counter=TokenCounter(profile.tokenizer, setup.definition.tokenizer),
        settings=wire.settings(body, parts.model),
        history=history,
        key_orders=key_orders,
        toolset=work.toolset.updated(wire, parts.tools, (text for branch in state.branches for text in branch.tools)),
        system=system,
        system_marks=system_marks,
        system_extras=extras,
        reply_index=reply_index,
        takes_note=takes_note,
    )


def _parts(body: Mapping[str, Any], wire: Wire, options: Options) -> Parts:
    if not isinstance(body, Mapping):
        raise RequestError(f"A request is a dict of the API's arguments, not {type(body).__name__}.")
    try:
        return wire.parse(body)
    except (AttributeError, KeyError, TypeError) as error:
        raise RequestError(f"The request has not the shape that api={options.api!r} demands ({error}).") from error


def _profile(parts: Parts, options: Options) -> Profile:
    """The model's facts, as far as they hold for this request."""
    profile = options.profile(parts.model)
    if profile.cache != "exact":
        return profile
    if parts.continues:  # the markers that the server holds cannot be sent again
        profile = replace(profile, markers=False)
    if parts.keeps_implicit:  # which takes one of the writes
        profile = replace(profile, max_markers=profile.max_markers - 1)
    return profile


def _system(wire: Wire, parts: Parts) -> tuple[list[tuple[str, str | None]], list[Json]]:
    texts: list[tuple[str, str | None]] = []
    extras = []
    for part in Copier(wire).copy(parts.system):
        if (text := wire.plain_text(part)) is not None:
            texts.append((text, wire.marker_of(part)))
        elif (ttl := wire.marker_of(part)) and wire.is_marker(part) and texts:
            texts[-1] = texts[-1][0], ttl
        else:
            extras.append(part)
    return texts, extras


def _place_for_reply(wire: Wire, messages: Sequence[Message]) -> tuple[int, bool]:
    """How many messages precede the reply, and whether a note may follow them."""
    trailing = list(takewhile(lambda message: message.role == "assistant", reversed(messages)))
    is_paused_turn = any(block.kind != "text" for message in trailing for block in message.blocks)
    if is_paused_turn:
        return len(messages), False
    reply_index = last_reply_end = len(messages) - len(trailing)
    while last_reply_end and messages[last_reply_end - 1].role != "assistant":
        last_reply_end -= 1
    last_reply_start = last_reply_end
    while last_reply_start and messages[last_reply_start - 1].role == "assistant":
        last_reply_start -= 1
    # A server-side call that the user's next words have left behind is no longer waited for.
    newest_turn = messages[last_reply_end:reply_index]
    only_results = all(block.kind == "result" for message in newest_turn for block in message.blocks)
    last_reply = [message.payload for message in messages[last_reply_start:last_reply_end]]
    if only_results and wire.awaits_server(last_reply):
        return reply_index, False
    return reply_index, note_target(messages, reply_index, wire) is not None
