"""`wrap`, and the ways to reach what is behind a wrapped client."""

from __future__ import annotations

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
from ..adapters.binding import Binding
from ..adapters.naming import Id, Naming, name_of
from ..report import CallReport, Mode
from ..session import Session
from ..sessions import Sessions, checked_name
from . import hooks
from .bedrock import BedrockHook, is_bedrock
from .gemini import GeminiHook, is_gemini
from .hook import Hook, hook_of

Client = TypeVar("Client")
T = TypeVar("T")


def wrap(
    client: Client,
    conversation: Naming = None,
    *,
    mode: Mode = "on",
    on_call: Callable[[CallReport], object] | None = None,
    prompt: Prompt | None = None,
    context: Any = None,
    route: Route | None = None,
    store: Any = None,
    clock: Callable[[], float] | None = None,
    ttl: str = "auto",
    profile: Profile | Mapping[str, Any] | None = None,
    keepalive: float = 0,
    keep_results: int | None = None,
    log: str | os.PathLike[str] | Callable[[Json], object] | None = None,
    strict: bool = False,
) -> Client:
    """A copy of an Anthropic, OpenAI, Bedrock or Gemini client, sync or async, whose calls keep the prompt cache warm.

    Args:
        client: It is not changed, and shares its connections with the copy.
        conversation: The id by which the state is found again, unique among all users of the store, or a function
            that returns it on each call. By default that of `in_conversation`. A call without an id stands alone.
        mode: `on`, `shadow` to send requests as written and report what `on` would cost, or `off`.
            The variable `WARMPROMPT_MODE` outranks it.
        on_call: Gets a `CallReport` after each call.
        prompt: Sections to send, beside the system prompt that each request has.
        context: What the sections' functions are called with.
        route: Who serves the model. By default `direct` on the host of the API's maker, else `gateway`.
        store: Where the state is kept. By default in this process, apart for each endpoint and credential.
        clock: Returns the time in seconds. Workers that share a store must share its origin.
        ttl: `auto`, or a fixed lifetime such as `5m` or `1h`.
        profile: Facts about the model, in place of the built-in ones.
        keepalive: The dollars that this conversation may spend on pings in the background.
        keep_results: Let tool results that are older than this many model turns be cleared, when that pays.
        log: A file, or a function, that gets a record of each call for `warmprompt audit`.
        strict: Raise where a call cannot be laid out or breaks a provider's rule.
    """
    binding = Binding.of(
        conversation,
        mode=mode,
        on_call=on_call,
        route=route,
        prompt=prompt,
        context=context,
        store=store,
        clock=clock,
        ttl=ttl,
        profile=profile,
        keepalive=keepalive,
        keep_results=keep_results,
        log=log,
        strict=strict,
    )
    wrapped: Client = _bound(client, binding)
    binding.sessions(_hook_on(wrapped).caller())  # checks the options
    return wrapped


def unwrap(client: Client) -> Client:
    """A copy of a client whose calls go out as they are written, also under `instrument`."""
    bare: Client = _bound(client, None)
    return bare


def conversation_of(client: Client, api: Api | None = None) -> Handle[Client]:
    """The conversation that a wrapped client's next call would be in. `api` is by default the one used last."""
    hook = _hook_on(client)
    assert hook.binding
    if (name := hook.binding.name()) is None:
        raise PromptError("This client has no conversation here; use it inside `with in_conversation(id)`.")
    return Handle(hook, hook.binding, hook.binding.sessions(hook.caller()), name, api)


@dataclass(frozen=True, repr=False)
class Handle(Generic[Client]):
    """`with` or `async with` loads the `Conversation` from the store, and saves it afterwards."""

    _hook: Hook
    _binding: Binding
    _sessions: Sessions
    _name: str
    _api: Api | None
    _open: list[tuple[Session, bytes | None]] = field(default_factory=list)  #: Each with its entry at the start.

    async def __aenter__(self) -> Conversation:
        sessions, name = self._sessions, self._name
        session, options = sessions.session(name), sessions.setup.options
        await sessions.pull(session)
        used_last: str = next(reversed(session.by_api), options.api)
        api = self._api or used_last
        chat = Conversation(sessions.setup_for(api, name), session.on(api))
        self._open.append((session, session.encoded(options) if sessions.is_shared else None))
        return chat

    async def __aexit__(self, *_: object) -> None:
        sessions, (session, before) = self._sessions, self._open.pop()
        # A reader neither undoes a call nor revives an entry.
        if before and session.by_api and session.encoded(sessions.setup.options) != before:
            await sessions.push(session)

    async def afork(self, conversation: Id) -> Client:
        """As `fork`, for an async client."""
        sessions, name = self._sessions, checked_name(name_of(conversation))
        child, parent = sessions.session(name), sessions.session(self._name)
        await sessions.pull(parent)
        with parent.lock:
            forks = {api: LiveState(live.state.forked()) for api, live in parent.by_api.items()}
        await sessions.pull(child)
        replaced = child.stored
        child.clear()
        child.by_api, child.stored = forks, replaced
        await sessions.push(child)
        wrapped: Client = self._hook.rebound(self._binding.named(name))
        return wrapped

    async def adelete(self) -> None:
        """As `delete`, for an async client."""
        await self._sessions.delete(self._name)

    def __enter__(self) -> Conversation:
        return self._now(self.__aenter__)

    def __exit__(self, *_: object) -> None:
        self._now(self.__aexit__)

    def fork(self, conversation: Id) -> Client:
        """A wrapped client for a new conversation that shares this one's prefix."""
        return self._now(lambda: self.afork(conversation))

    def delete(self) -> None:
        """Remove the state from the store, and stop the keep-alives. It raises if the store cannot be reached."""
        self._now(self.adelete)

    def _now(self, step: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._sessions.is_async and self._sessions.is_shared:
            raise PromptError("This would block the event loop on the store; use `async with`, afork() or adelete().")
        return run_now(step())


def _bound(client: Any, binding: Binding | None) -> Any:
    """A copy of a client with this binding, or none, in place of any that it has."""
    if hook := hook_of(client):
        return hook.rebound(binding)
    if is_bedrock(client):
        return BedrockHook(client, binding).client
    if is_gemini(client):
        return GeminiHook(client, binding).client
    if api := hooks.api_of(client):
        try:
            return hooks.hooked(client, api, binding).client
        except TypeError as error:
            raise PromptError(
                f"{type(client).__name__}.copy() failed ({error}). A subclass must take the SDK's own arguments."
            ) from error
    raise PromptError(
        "wrap() takes a client of the anthropic or openai package (openai 1.0 or later), boto3's bedrock-runtime "
        f"client or google-genai's, not {type(client).__name__}. For other clients use instrument(), or "
        "Prompt.start() and prepare()."
    )


def _hook_on(client: Any) -> Hook:
    if (hook := hook_of(client)) is None or hook.binding is None:
        raise PromptError("This client is not wrapped; pass what wrap() returned.")
    return hook
