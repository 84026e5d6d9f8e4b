"""Who holds a request's history: the caller, or the server in one of three ways."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeAlias


@dataclass(frozen=True)
class Inline:
    """The request holds its whole history."""

    stored: bool = False  #: The server keeps it, so that a later request can continue it.


@dataclass(frozen=True)
class AfterResponse:
    """On Responses, the server puts an earlier response and its input first, but not that one's `instructions`."""

    id: str
    stored: bool


@dataclass(frozen=True)
class InConversation:
    """On Responses, the server puts a conversation first. That may be empty, or hold every request sent to it."""

    id: str
    stored: ClassVar[bool] = True


@dataclass(frozen=True)
class InThread:
    """On Messages, the server has the history, the system prompt and the tools, and refuses to get them again."""

    id: str
    stored: ClassVar[bool] = True


Continuation: TypeAlias = AfterResponse | InConversation | InThread
HistoryMode: TypeAlias = Inline | Continuation
