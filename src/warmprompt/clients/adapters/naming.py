"""Which conversation a call belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Number
from typing import TypeAlias
from uuid import UUID

from ...errors import PromptError
from ..sessions import checked_name

Id: TypeAlias = str | int | UUID
#: What `conversation=` takes.
Naming: TypeAlias = Id | Callable[[], Id | None] | None


@dataclass(frozen=True, eq=False)
class _Block:
    name: str | None


_OPEN_BLOCKS = ContextVar[tuple[_Block, ...]]("warmprompt_conversations", default=())


@contextmanager
def in_conversation(conversation: Id | None) -> Iterator[None]:
    """Name the conversation of the calls that this thread or task makes in the block.

    Tasks that start in the block inherit the id. None means no id, also inside another block.
    """
    block = _Block(name_of(conversation))
    _OPEN_BLOCKS.set((*_OPEN_BLOCKS.get(), block))
    try:
        yield
    finally:
        # Not `reset`: generators leave their blocks in any order, and in other contexts than they entered them in.
        _OPEN_BLOCKS.set(tuple(other for other in _OPEN_BLOCKS.get() if other is not block))


def name_in_context() -> str | None:
    """Return the id of the innermost `in_conversation` block, if there is one."""
    blocks = _OPEN_BLOCKS.get()
    return blocks[-1].name if blocks else None


def name_of(conversation: object) -> str | None:
    """Return an id as text, so that 42 and "42" are one conversation."""
    if conversation is None:
        return None
    if isinstance(conversation, bool) or not isinstance(conversation, str | Number | UUID):
        raise PromptError(f"conversation={conversation!r:.60} must be an id as text, a number or a UUID.")
    return checked_name(conversation if isinstance(conversation, str) else str(conversation))
