"""A changing system prompt that keeps its prompt cache."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import LogError, PromptError, RequestError, StateError, WarmpromptError
from .profiles import Profile
from .request_log import RequestLog
from .section import Section
from .usage import Usage
from .wording import Wording

if TYPE_CHECKING:
    from .clients.adapters.naming import in_conversation
    from .clients.report import CallReport
    from .clients.sdk.instrument import instrument
    from .clients.sdk.wrap import conversation_of, unwrap, wrap
    from .clients.stores.memory import MemoryStore
    from .clients.stores.redis import RedisStore
    from .clients.stores.sqlite import SQLiteStore
    from .conversation.conversation import Conversation
    from .conversation.reports.costs import Forecast, Totals
    from .conversation.reports.layout import Layout
    from .conversation.reports.pings import Ping
    from .prompt import Prompt
    from .sources.agent import coding_agent, sub_agent

__all__ = [
    "CallReport",
    "Conversation",
    "Forecast",
    "Layout",
    "LogError",
    "MemoryStore",
    "Ping",
    "Profile",
    "Prompt",
    "PromptError",
    "RedisStore",
    "RequestError",
    "RequestLog",
    "SQLiteStore",
    "Section",
    "StateError",
    "Totals",
    "Usage",
    "WarmpromptError",
    "Wording",
    "coding_agent",
    "conversation_of",
    "in_conversation",
    "instrument",
    "sub_agent",
    "unwrap",
    "wrap",
]

#: These are slow to import, and some need third-party packages, so they load on first use.
_LAZY = {
    "Conversation": ".conversation.conversation",
    "Forecast": ".conversation.reports.costs",
    "Totals": ".conversation.reports.costs",
    "Layout": ".conversation.reports.layout",
    "Ping": ".conversation.reports.pings",
    "Prompt": ".prompt",
    "coding_agent": ".sources.agent",
    "sub_agent": ".sources.agent",
    "CallReport": ".clients.report",
    "in_conversation": ".clients.adapters.naming",
    "instrument": ".clients.sdk.instrument",
    "MemoryStore": ".clients.stores.memory",
    "RedisStore": ".clients.stores.redis",
    "SQLiteStore": ".clients.stores.sqlite",
    "conversation_of": ".clients.sdk.wrap",
    "unwrap": ".clients.sdk.wrap",
    "wrap": ".clients.sdk.wrap",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
