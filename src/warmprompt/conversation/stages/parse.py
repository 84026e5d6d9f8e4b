"""Stage 1: read the caller's request, and check it against the provider's rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from ...cache.blocks import TokenCounter, counter_for
from ...cache.rows import Settings
from ...errors import NoMessagesError, RequestError
from ...habits.habit import Habit
from ...plain import short_digest
from ...profiles import Profile
from ...wire import wire_for
from ...wire.base import Parts, Wire
from ...wire.copying import checked
from ...wire.history_modes import HistoryMode, Inline
from ..content.head import is_callers
from ..content.history import History, KeyMemory, Message, MessageReader, holds, note_target, reply_start, turn_start
from ..content.prompt_identity import find_habit
from ..content.system import CallersSystem
from ..content.tools import Toolset
from ..setup import Options, Setup
from ..state.state import State, WorkCache


@dataclass(frozen=True, kw_only=True)
class ParsedRequest:
    """A caller's request in the form that the other stages read."""

    body: Mapping[str, Any]
    now: float
    head_only: bool  #: It is for pre-warming, and its messages stand in for any.
    wire: Wire
    parts: Parts
    mode: HistoryMode
    is_inline: bool  #: It holds its whole history.
    profile: Profile
    counter: TokenCounter
    settings: Settings
    model_digest: int
    history: History
    messages: Sequence[Message]
    gained_keys: KeyMemory  #: From the messages that were read for the first time.
    toolset: Toolset
    system: CallersSystem
    habit: Habit  #: Of the prompt that it looks most like.
    reply_index: int  #: How many messages precede the reply. A prefill is part of the reply.
    turn_start: int  #: The index of the first message after the newest reply.
    ends_turn: bool  #: The user's turn is over, and the model's has not begun.
    takes_note: bool  #: A note is legal at its end.
    takes_user_text: bool  #: Text in the user's role is harmless there: it is not refused, and hides no reasoning.


def parse(
    body: Mapping[str, Any], setup: Setup, state: State, work: WorkCache, *, now: float, head_only: bool
) -> ParsedRequest:
    """Take a request apart. Messages and tools that are unchanged since the last request are only compared."""
    wire = wire_for(setup.options.api)
    parts = _parts(body, wire, setup.options)
    if head_only:
        parts = replace(parts, messages=[wire.message("user", [wire.text("warm-up")])])
    if not parts.messages and not parts.continues:
        raise NoMessagesError("The request has no messages. A system prompt needs a user message after it.")
    profile = _profile(parts, setup.options)
    if isinstance(parts.history, Inline) and not profile.holds_history:
        parts = replace(parts, history=Inline())
    toolset = work.toolset.updated(wire, parts.tools, (text for branch in state.branches for text in branch.tools))
    boundary = setup.definition.boundary
    system = checked("The system prompt", lambda: work.system.updated(wire, parts.system_messages, boundary))
    if setup.definition.sections and _is_our_head(system, state):
        raise RequestError(
            "This request was prepared already. Keep your own history, and pass that to prepare() each time."
        )
    # A thread holds its system prompt, so a continuation shows none.
    habit = setup.habits.get(state.traces[-1].habit) if state.traces and parts.continues and not system.blocks else None
    habit = habit or find_habit(setup, parts.model, system, toolset)
    reader = MessageReader(wire, state.keys, sorts_arguments=habit.sorts_arguments)
    history = work.history.updated(parts.messages, reader)
    reply_index, takes_note = checked("The last reply", lambda: _place_for_reply(wire, history.messages))
    settings = wire.settings(body, parts.model)
    return ParsedRequest(
        body=body,
        now=now,
        head_only=head_only,
        wire=wire,
        parts=parts,
        mode=parts.history,
        is_inline=isinstance(parts.history, Inline),
        profile=profile,
        counter=counter_for(profile.tokenizer, setup.definition.tokenizer),
        settings=settings,
        model_digest=_model_digest(settings.model.digest),
        history=history,
        messages=history.messages,
        gained_keys=reader.gained,
        toolset=toolset,
        system=system,
        habit=habit,
        reply_index=reply_index,
        turn_start=turn_start(history.messages, reply_index),
        ends_turn=takes_note,
        takes_note=takes_note and not parts.repeats,
        takes_user_text=_takes_user_text(wire, history.messages[:reply_index], profile, parts),
    )


@lru_cache(maxsize=256)
def _model_digest(block_digest: int) -> int:
    return short_digest(str(block_digest))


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


def _is_our_head(system: CallersSystem, state: State) -> bool:
    heads = (each.head for each in state.branches if system.text and not all(map(is_callers, each.head.passages)))
    return any(system.text == "\n\n".join(block.text for block in head.blocks if block.text) for head in heads)


def _takes_user_text(wire: Wire, messages: Sequence[Message], profile: Profile, parts: Parts) -> bool:
    if (profile.notes_after_results and not profile.user_turn_hides_reasoning) or not holds(messages[-1:], "result"):
        return True
    if not profile.notes_after_results:
        return False
    for message in reversed(messages):
        if message.role == "user" and not holds([message], "result"):
            return True
        if message.role == "assistant" and (message.has_thinking or wire.has_reasoning(message.payload)):
            return False
    return not parts.continues  # else the server holds the start of this turn, with its reasoning


def _place_for_reply(wire: Wire, messages: Sequence[Message]) -> tuple[int, bool]:
    """How many messages precede the reply, and whether a note may follow them."""
    trailing = list(takewhile(lambda message: message.role == "assistant", reversed(messages)))
    is_paused_turn = any(block.kind != "text" for message in trailing for block in message.blocks)
    if is_paused_turn:
        return len(messages), False
    reply_index = len(messages) - len(trailing)
    last_reply_end = turn_start(messages, reply_index)
    # A server-side call that the user's next words have left behind is no longer waited for.
    newest_turn = messages[last_reply_end:reply_index]
    only_results = all(block.kind == "result" for message in newest_turn for block in message.blocks)
    last_reply = [message.payload for message in messages[reply_start(messages, last_reply_end) : last_reply_end]]
    if only_results and wire.awaits_server(last_reply):
        return reply_index, False
    return reply_index, note_target(messages, reply_index, wire) is not None
