"""The options of `wrap` or `instrument`, and what they mean for one call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...errors import PromptError
from ...events import logger
from ...profiles import Api, Route
from ..sessions import Sessions
from .identity import namespace_of
from .naming import Naming, name_in_context, name_of

_ANTHROPIC_OR_OPENAI = re.compile(r"(^|\.)api\.(anthropic|openai)\.com$")
#: The hosts on which an API is served by its maker.
_MAKERS_HOSTS: dict[Api, re.Pattern[str]] = {
    "anthropic": _ANTHROPIC_OR_OPENAI,
    "openai-chat": _ANTHROPIC_OR_OPENAI,
    "openai-responses": _ANTHROPIC_OR_OPENAI,
    "bedrock": re.compile(r"(^|\.)bedrock-runtime[\w.-]*\.(amazonaws\.com|api\.aws)$"),
    "gemini": re.compile(r"\.googleapis\.com$"),
}


class Caller(NamedTuple):
    """The client that makes a call."""

    api: Api
    host: str
    is_async: bool
    identity: object  #: Plain data about its endpoint and its credential.


@dataclass(frozen=True, kw_only=True)
class Binding:
    """What an adapter is tied to: a way to name conversations, and the settings that they share."""

    conversation: str | Callable[[], object] | None
    route: Route | None
    options: dict[str, Any]  #: For `Sessions.of`.
    #: Whether callers get namespaces of their own. A store that the application passes is its own namespace.
    keeps_apart: bool
    _sessions: dict[tuple[Api, Route, bool], Sessions] = field(default_factory=dict)

    @classmethod
    def of(cls, conversation: Naming = None, *, route: Route | None = None, **options: Any) -> Binding:
        """Take the options of `wrap`. The first use of `sessions` checks all but `conversation`."""
        if inspect.iscoroutinefunction(conversation):
            raise PromptError("conversation= must be a plain function that returns the id, not an async one.")
        return cls(
            conversation=conversation if callable(conversation) else name_of(conversation),
            route=route,
            options=options,
            keeps_apart=options.get("store") is None,
        )

    def named(self, name: str | None) -> Binding:
        """Return the same settings for one conversation, or for calls without an id."""
        return replace(self, conversation=name or (lambda: None))

    def name(self) -> str | None:
        """Return the id of a call that is made now, if it has one."""
        if self.conversation is None:
            return name_in_context()
        if isinstance(self.conversation, str):
            return self.conversation
        try:
            return name_of(self.conversation())
        except Exception:
            if self.options.get("strict"):
                raise
            logger.exception("The function given as conversation= gave no id, so this call has none.")
            return None

    def sessions(self, caller: Caller) -> Sessions:
        """Return the settings and the namespace for a caller."""
        route = self.route or ("direct" if _MAKERS_HOSTS[caller.api].search(caller.host) else "gateway")
        key = caller.api, route, caller.is_async
        if key not in self._sessions:
            self._sessions[key] = Sessions.of(api=caller.api, route=route, can_wait=caller.is_async, **self.options)
        sessions = self._sessions[key]
        return sessions.within(namespace_of(caller.identity)) if self.keeps_apart else sessions
