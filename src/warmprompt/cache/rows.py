"""The order in which a provider reads the parts of a request."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .blocks import Block


class Settings(NamedTuple):
    """The model, and the options whose change loses the cache from the tools, the system prompt or the messages on."""

    model: Block
    before_tools: Block
    before_system: Block
    before_messages: Block


class Row(NamedTuple):
    """All blocks of a request, and the positions that each of its parts takes."""

    blocks: list[Block]
    tools: range
    system: range
    messages: range


def row_of(settings: Settings, tools: Sequence[Block], system: Sequence[Block], messages: Iterable[Block]) -> Row:
    """Lay a request's blocks out in reading order. `tools` holds only those that are part of the prefix."""
    blocks = [settings.model, settings.before_tools]
    tools_at = range(len(blocks), len(blocks) + len(tools))
    blocks += [*tools, settings.before_system]
    system_at = range(len(blocks), len(blocks) + len(system))
    blocks += [*system, settings.before_messages]
    messages_start = len(blocks)
    blocks += messages
    return Row(blocks, tools_at, system_at, range(messages_start, len(blocks)))
