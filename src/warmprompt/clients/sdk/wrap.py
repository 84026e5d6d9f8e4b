"""`wrap`, and the ways to reach what is behind a wrapped client."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ...conversation.conversation import Conversation
from ...conversation.live import LiveState
from ...errors import PromptError
from ...plain import Json
from ...profiles import Api, Profile, Route
from ...prompt import Prompt
from ...sync import run_now
from ..session import Session
from ..sessions import Sessions, checked_name
from .hooks import Binding, binding_of, hooked

Client = TypeVar("Client")
T = TypeVar("T")
_FIRST_API: dict[str, Api] = {"anthropic": "anthropic", "openai": "openai-chat"}
_MAKERS_HOSTS = (".api.anthropic.com", ".api.openai.com")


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
    sessions = Sessions.of(
        api=api,
        route=route or _route_of(client),
        can_wait=is_async,
        prompt=prompt,
        context=context,
        store=store,
        clock=clock,
        ttl=ttl,
        profile=profile,
        keepalive=keepalive,
        log=log,
        strict=strict,
    )
    binding = Binding(sessions, checked_name(conversation))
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
    _open: list[tuple[Session, bytes | None]] = field(default_factory=list)  #: Each with its entry at the start.

    async def __aenter__(self) -> Conversation:
        sessions, name = self._binding
        session, options = sessions.session(name), sessions.setup.options
        await sessions.pull(session)
        used_last: str = next(reversed(session.by_api), options.api)
        api = self._api or used_last
        chat = Conversation(sessions.setup_for(api, name), session.on(api))
        self._open.append((session, session.encoded(options) if sessions.is_shared else None))
        return chat

    async def __aexit__(self, *_: object) -> None:
        sessions, (session, before) = self._binding.sessions, self._open.pop()
        # A reader neither undoes a call nor revives an entry.
        if before and session.by_api and session.encoded(sessions.setup.options) != before:
            await sessions.push(session)

    async def afork(self, conversation: str) -> Client:
        """As `fork`, for an async client."""
        sessions, name = self._binding
        child, parent = sessions.session(checked_name(conversation)), sessions.session(name)
        await sessions.pull(parent)
        with parent.lock:
            forks = {api: LiveState(live.state.forked()) for api, live in parent.by_api.items()}
        await sessions.pull(child)
        replaced = child.stored
        child.clear()
        child.by_api, child.stored = forks, replaced
        await sessions.push(child)
        wrapped: Client = hooked(self._client, Binding(sessions, conversation))
        return wrapped

    async def adelete(self) -> None:
        """As `delete`, for an async client."""
        await self._binding.sessions.delete(self._binding.name)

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
        if self._binding.sessions.is_async and self._binding.sessions.is_shared:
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
