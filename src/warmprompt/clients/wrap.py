"""`wrap`, and the ways to reach what is behind a wrapped client."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ..conversation.conversation import Conversation
from ..conversation.options import Options
from ..errors import PromptError
from ..plain import Json
from ..profiles import Api, Profile, Route, overrides_of
from ..prompt import Prompt
from ..request_log import RequestLog
from ..sync import run_now
from .binding import Binding
from .hooks import binding_of, hooked
from .slot import Slot
from .stores import MemoryStore, RedisStore

Client = TypeVar("Client")
T = TypeVar("T")
_FIRST_API: dict[str, Api] = {"anthropic": "anthropic", "openai": "openai-chat"}
_MAKERS_HOSTS = (".api.anthropic.com", ".api.openai.com")
_LONGEST_NAME = 1024
_NO_SECTIONS = Prompt()
_DEFAULT_STORE = MemoryStore()


def wrap(
    client: Client,
    conversation: str,
    *,
    prompt: Prompt | None = None,
    context: Any = None,
    route: Route | None = None,
    store: Any = None,
    clock: Callable[[], float] | None = None,
    ttl: str = "auto",
    profile: Profile | Mapping[str, Any] | None = None,
    keepalive: float = 0,
    log: str | os.PathLike[str] | Callable[[Json], object] | None = None,
    strict: bool = False,
) -> Client:
    """A copy of an Anthropic or OpenAI client, sync or async, whose calls keep the prompt cache warm.

    Args:
        client: It is not changed, and shares its connections with the copy.
        conversation: The id by which the state is found again. It must be unique among all users of the store.
        prompt: Sections to send, beside the system prompt that each request has.
        context: What the sections' functions are called with.
        route: Who serves the model. By default `direct` for Anthropic's and OpenAI's own hosts, else `gateway`.
        store: A `MemoryStore`, a `RedisStore` or a redis-py client. By default, one `MemoryStore` for the process.
        clock: Returns the time in seconds. Workers that share a store must share its origin.
        ttl: `auto`, or a fixed lifetime such as `5m` or `1h`.
        profile: Facts about the model, in place of the built-in ones.
        keepalive: The dollars that this conversation may spend on pings in the background.
        log: A file, or a function, that gets a record of each call for `warmprompt audit`.
        strict: Raise where a call cannot be laid out or breaks a provider's rule.
    """
    api, is_async = _kind_of(client)
    if not isinstance(prompt, Prompt | None):
        raise PromptError(f"prompt must be a Prompt, not {type(prompt).__name__}; use Prompt(text) for plain text.")
    if (isinstance(keepalive, bool) and keepalive) or not isinstance(keepalive, int | float) or not keepalive >= 0:
        raise PromptError(f"keepalive={keepalive!r} must be the dollars that pings may cost, such as 0.50.")
    if not (clock is None or callable(clock)):
        raise PromptError(f"clock={clock!r} must be a function that returns seconds, such as time.time.")
    if not (log is None or callable(log) or isinstance(log, str | os.PathLike)):
        raise PromptError(f"log={log!r} must be a file's path or a function.")
    if not isinstance(store, MemoryStore | RedisStore):
        store = _DEFAULT_STORE if store is None else RedisStore(store)
    if isinstance(store, RedisStore) and store.is_async and not is_async:
        raise PromptError("A sync client cannot wait for an asyncio Redis client; give it redis.Redis.")
    recipe = (prompt or _NO_SECTIONS)._recipe
    options = Options(api, route or _route_of(client), overrides_of(profile), ttl, keepalive > 0, store.shared)
    binding = Binding(
        _checked(conversation),
        replace(recipe, strict=True) if strict else recipe,
        options,
        context,
        store,
        clock or time.time,
        _named(RequestLog(log) if isinstance(log, str | os.PathLike) else log, conversation),
        keepalive,
        is_async,
    )
    try:
        wrapped: Client = hooked(client, binding)
    except TypeError as error:
        raise PromptError(
            f"{type(client).__name__}.copy() failed ({error}). A subclass must take the SDK's own arguments."
        ) from error
    return wrapped


def unwrap(client: Client) -> Client:
    """A copy of a wrapped client whose calls go out as they are written."""
    _kind_of(client)
    bare: Client = hooked(client, None)
    return bare


def conversation_of(client: Client, api: Api | None = None) -> Handle[Client]:
    """The conversation behind a wrapped client. `api` is by default the one that it used last."""
    if (binding := binding_of(client)) is None:
        raise PromptError("This client is not wrapped; pass what wrap() returned.")
    return Handle(client, binding, api)


@dataclass(frozen=True, repr=False)
class Handle(Generic[Client]):
    """`with` or `async with` loads the `Conversation` from the store, and saves it afterwards."""

    _client: Client
    _binding: Binding
    _api: Api | None
    _open: list[tuple[Slot, bytes | None]] = field(default_factory=list)  #: Each with its entry at the block's start.

    async def __aenter__(self) -> Conversation:
        binding = self._binding
        slot = binding.store.slot(binding.name)
        await binding.pull(slot)
        chat = binding.chat(slot, self._api or next(reversed(slot.chats), binding.options.api))
        self._open.append((slot, slot.encode() if binding.store.shared else None))
        return chat

    async def __aexit__(self, *_: object) -> None:
        slot, before = self._open.pop()
        if before and slot.chats and slot.encode() != before:  # a reader neither undoes a call nor revives an entry
            await self._binding.push(slot)

    async def afork(self, conversation: str) -> Client:
        """As `fork`, for an async client."""
        parent = self._binding
        child = replace(parent, name=_checked(conversation), log=_named(parent.log, conversation))
        await parent.pull(slot := parent.store.slot(parent.name))
        forks = {api: chat.fork() for api, chat in slot.chats.copy().items()}
        await child.pull(slot := child.store.slot(child.name))
        replaced = slot.stored
        slot.clear()
        slot.chats, slot.stored = forks, replaced
        await child.push(slot)
        wrapped: Client = hooked(self._client, child)
        return wrapped

    async def adelete(self) -> None:
        """As `delete`, for an async client."""
        await self._binding.store.delete(self._binding.name, can_wait=self._binding.is_async)

    def __enter__(self) -> Conversation:
        return self._now(self.__aenter__)

    def __exit__(self, *_: object) -> None:
        self._now(self.__aexit__)

    def fork(self, conversation: str) -> Client:
        """A wrapped client for a new conversation that shares this one's prefix."""
        return self._now(lambda: self.afork(conversation))

    def delete(self) -> None:
        """Remove the state from the store, and stop the keep-alives. It raises if the store cannot be reached."""
        self._now(self.adelete)

    def _now(self, step: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._binding.is_async and self._binding.store.shared:
            raise PromptError("This would block the event loop on Redis; use `async with`, afork() or adelete().")
        return run_now(step())


def _kind_of(client: Any) -> tuple[Api, bool]:
    for kind in type(client).__mro__:
        if (api := _FIRST_API.get(kind.__module__.partition(".")[0])) and hasattr(kind, "request"):
            return api, inspect.iscoroutinefunction(kind.request)
    raise PromptError(
        f"wrap() takes a client of the anthropic or openai package, not {type(client).__name__}: pass "
        "anthropic.Anthropic() or openai.OpenAI() (openai 1.0 or later), or use Prompt.start() and prepare()."
    )


def _route_of(client: Any) -> Route:
    return "direct" if f".{client.base_url.host}".endswith(_MAKERS_HOSTS) else "gateway"


def _checked(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise PromptError(f"conversation={name!r:.60} must be an id as text, of 1 to {_LONGEST_NAME} characters.")
    return name


def _named(log: Callable[[Json], object] | None, name: str) -> Callable[[Json], object] | None:
    return replace(log, conversation=name) if isinstance(log, RequestLog) else log
