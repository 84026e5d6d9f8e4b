"""A wrapped client's settings, and the steps before and after each of its calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from ..conversation.conversation import Conversation
from ..conversation.options import Options
from ..conversation.reading import AlreadyPreparedError
from ..conversation.recipe import Recipe
from ..errors import RequestError
from ..events import logger
from ..plain import Json
from ..profiles import Api
from ..wire import wire_for
from ..wire.base import field
from .fallback import plain_request
from .slot import Slot
from .stores import MemoryStore, RedisStore


@dataclass(frozen=True)
class Binding:
    """Its coroutines wait only if `is_async`, so that sync and async clients run the same code."""

    name: str
    recipe: Recipe
    options: Options  #: Its `api` is the one that the client is assumed to use until a call shows otherwise.
    context: Any
    store: MemoryStore | RedisStore
    clock: Callable[[], float]
    log: Callable[[Json], object] | None
    ping_budget: float
    is_async: bool

    def start(self, api: str) -> Conversation:
        return Conversation(self.recipe, self._options(api), self.context, self.log)

    def chat(self, slot: Slot, api: str) -> Conversation:
        """The slot's conversation on this API, under this client's settings."""
        with slot.lock:
            chat = slot.chats.pop(api, None)
            if chat is None:
                chat = self.start(api)
                for other in slot.chats.values():
                    chat.touch(*other._memory.touched)
            chat._rebind(self.recipe, self._options(api), self.context, self.log)
            slot.chats[api] = chat
            return chat

    async def pull(self, slot: Slot) -> bool:
        return await self.store.pull(slot, self.start, can_wait=self.is_async)

    async def push(self, slot: Slot) -> None:
        await self.store.push(slot, can_wait=self.is_async)

    async def begin(self, api: str, body: Json, *, commit: bool) -> tuple[Json, Call | None]:
        """The request to send, and the call to finish with its reply, if there is one."""
        slot = self.store.slot(self.name)
        reachable, now = await self.pull(slot), self.clock()
        if commit:
            slot.cancel_pings()
        if not reachable and body.get("conversation"):  # the server holds notes of which our copy may know nothing
            self._restart(slot, api)
        chat = self.chat(slot, api)
        is_new = not chat._memory.lines
        try:
            if self.is_async:
                prepared = await chat.aprepare(body, now=now, commit=commit)
            else:
                with slot.lock:  # another thread's client may have other settings
                    chat = self.chat(slot, api)
                    prepared = chat.prepare(body, now=now, commit=commit)
        except AlreadyPreparedError:
            return body, None
        except Exception as error:
            if self.recipe.strict:
                raise
            return await self._fall_back(slot, chat, body, forget=commit and not isinstance(error, RequestError)), None
        if not commit:
            return prepared, None
        if is_new and _is_under_way(api, body):
            logger.warning("Conversation %r has a history but no state, so this call may miss the cache.", self.name)
        chat._set_unanswered(prepared, True)
        slot.calls += 1
        if reachable:
            await self.push(slot)
        return prepared, Call(self, slot, chat, prepared, now, slot.calls, reachable)

    async def _fall_back(self, slot: Slot, chat: Conversation, body: Json, *, forget: bool) -> Json:
        options, touched = chat._options, chat._memory.touched
        plain = await plain_request(body, self.recipe, options, self.context, touched, can_wait=self.is_async)
        logger.exception("A call of conversation %r could not be laid out, and goes with a plain head.", self.name)
        if forget:  # the state may be the cause, and it does not know the prefix that the reply is made under
            self._restart(slot, options.api)
            slot.calls += 1
            await self.push(slot)
        return plain

    def _restart(self, slot: Slot, api: str) -> None:
        fresh = self.start(api)
        fresh.touch(*self.chat(slot, api)._memory.touched)
        slot.chats[api] = fresh

    def _options(self, api: str) -> Options:
        return self.options if api == self.options.api else replace(self.options, api=cast(Api, api))


@dataclass(frozen=True)
class Call:
    """A prepared request that awaits its reply."""

    binding: Binding
    slot: Slot
    chat: Conversation
    prepared: Json
    began: float
    number: int
    reachable: bool  #: False spares the call a second wait for a store that is down.

    @property
    def is_latest(self) -> bool:
        return self.slot.calls == self.number and self.chat in self.slot.chats.values()

    async def finish(self, reply: Any) -> None:
        if self.reachable:  # other workers may have written meanwhile
            await self.binding.pull(self.slot)
        self.chat.record(reply, request=self.prepared)
        if self.chat in self.slot.chats.values():  # else it was deleted, and stays so
            await self.binding.push(self.slot)


def _is_under_way(api: str, body: Json) -> bool:
    parts = wire_for(api).parse(body)
    continues = bool(parts.continues) and not parts.open_ended
    return continues or any(field(message, "role") == "assistant" for message in parts.messages)
