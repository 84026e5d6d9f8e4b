"""What a log says about one call to a model, in the same form for every format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from ..cache.causes import Cause
from ..plain import Json
from ..usage import Usage

#: What a format may leave out. `markers` includes the options that a cache depends on, and `parent` is the call that
#: this one continues.
Part = Literal["markers", "tools", "system", "parent"]
#: `compacted` and `rewound` happened since the call before. `cleared` (old tool results, by the server) and
#: `server_tools` (which make the usage a sum over several passes) happened during this one.
Incident = Literal["compacted", "rewound", "cleared", "server_tools"]


class LogEntry(Struct, kw_only=True):
    """One logged call. Times are in seconds, and `time` is as near to the request's start as the log allows."""

    file: str
    line: int
    time: float | None = None
    duration: float | None = None
    warning: str | None = None  #: Why a time or a response that the log has could not be read.

    request: Json | None = None  #: None in a transcript.
    unknown_parts: frozenset[Part] = frozenset()  #: These are never blamed for a miss.
    model: str | None = None  #: Where the request does not name it.
    options: tuple[tuple[str, str], ...] = ()  #: Those that a transcript shows and the cache depends on.
    url: str | None = None  #: Without its query and user, where keys travel.
    api: str | None = None
    route: str | None = None
    prepared: bool = False  #: warmprompt laid the request out.
    sections: Mapping[str, str] | None = None  #: The opening words of each, in a prepared request.

    status: int | None = None
    response_id: str | None = None
    usage: Json | None = None  #: As the provider wrote it.
    counts: Usage | None = None  #: In place of `usage`, where the format counts in a way of its own.
    passes: list[Any] | None = None  #: Anthropic's `iterations`, beside `counts`.
    output: int | None = None  #: Tokens, reasoning included.
    reported_cause: Cause | None = None  #: From the provider's diagnostics.
    incidents: frozenset[Incident] = frozenset()

    id: str | None = None  #: The same in every copy of this call, in any file.
    follows: str | None = None  #: The `id` of the call that this one continues.
    conversation: str | None = None
    agent: str | None = None  #: The coding agent that made the call. Its user cannot change the requests.
    is_subagent: bool = False
    project: str | None = None


@dataclass(frozen=True, slots=True)
class Skipped:
    """A part of a log that is not audited. Line 0 stands for the whole file."""

    file: str
    line: int
    reason: str
