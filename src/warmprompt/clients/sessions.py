"""The settings that a client's conversations share, and the way to each one's session."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

from ..conversation.live import LiveState
from ..conversation.setup import Options, Setup
from ..errors import PromptError
from ..events import logger
from ..habits import sharing
from ..habits.table import Habits
from ..plain import Json, short_digest
from ..profiles import Api, Profile, Route, overrides_of
from ..prompt import Prompt
from ..request_log import RequestLog
from .report import CallReport, Mode
from .session import Session, api_of
from .stores.base import Store, StoreAccess, is_async, origin_of
from .stores.memory import MemoryStore, SpareWork
from .stores.redis import RedisStore

_LONGEST_NAME = 1024
_HABITS_KEY = "\x1fhabits"  # a control character keeps it apart from the ids that people choose
_EAGER_SYNCS, _SYNC_EVERY = 16, 32  # calls
_PROCESS = os.urandom(8).hex()
_NO_HABITS = Habits()  # stands in until a call has its namespace
_NO_SECTIONS = Prompt()
_DEFAULT_STORE = MemoryStore()
#: Live sessions in front of the shared stores. They spare reading a history again, and serve while a store is down.
_LIVE = MemoryStore(256)


@dataclass(frozen=True, kw_only=True)
class Sessions:
    """Its coroutines wait only if `is_async`, so that sync and async clients run the same code."""

    setup: Setup  #: Its `api` is the one that the client is assumed to use until a call shows otherwise.
    store: MemoryStore | Store
    clock: Callable[[], float]
    ping_budget: float
    is_async: bool
    mode: Mode
    on_call: Callable[[CallReport], object] | None
    #: Keeps conversations and habits apart within the store: a digest of an endpoint and a credential, or nothing.
    namespace: str = ""

    @classmethod
    def of(
        cls,
        *,
        api: Api,
        route: Route,
        can_wait: bool,
        prompt: Prompt | None = None,
        context: Any = None,
        store: Any = None,
        clock: Callable[[], float] | None = None,
        ttl: str = "auto",
        profile: Profile | Mapping[str, Any] | None = None,
        keepalive: float = 0,
        log: str | os.PathLike[str] | Callable[[Json], object] | None = None,
        strict: bool = False,
        mode: Mode = "on",
        on_call: Callable[[CallReport], object] | None = None,
        keep_results: int | None = None,
    ) -> Sessions:
        """Check the options of `wrap`, which describes them."""
        if not isinstance(prompt, Prompt | None):
            raise PromptError(f"prompt must be a Prompt, not {type(prompt).__name__}; use Prompt(text) for plain text.")
        if keepalive is True or not isinstance(keepalive, int | float) or not keepalive >= 0:
            raise PromptError(f"keepalive={keepalive!r} must be the dollars that pings may cost, such as 0.50.")
        if not (clock is None or callable(clock)):
            raise PromptError(f"clock={clock!r} must be a function that returns seconds, such as time.time.")
        if not (log is None or callable(log) or isinstance(log, str | os.PathLike)):
            raise PromptError(f"log={log!r} must be a file's path or a function.")
        if not (on_call is None or callable(on_call)):
            raise PromptError(f"on_call={on_call!r} must be a function that takes a report, such as print.")
        store = _checked_store(store, can_wait)
        definition = (prompt or _NO_SECTIONS).definition
        options = Options(
            api=api,
            route=route,
            overrides=overrides_of(profile),
            ttl=ttl,
            keepalive=keepalive > 0,
            keep_results=keep_results,
            needs_record=not isinstance(store, MemoryStore),
        )
        setup = Setup(
            definition=replace(definition, strict=True) if strict else definition,
            options=options,
            habits=_NO_HABITS,
            context=context,
            log=RequestLog(log) if isinstance(log, str | os.PathLike) else log,
        )
        return cls(
            setup=setup,
            store=store,
            clock=clock or time.time,
            ping_budget=keepalive,
            is_async=can_wait,
            mode=_checked_mode(mode, f"mode={mode!r}"),
            on_call=on_call,
        )

    def within(self, namespace: str) -> Sessions:
        """Return the same settings for another namespace of the store."""
        return self if namespace == self.namespace else replace(self, namespace=namespace)

    def current_mode(self) -> Mode:
        """Return the mode of the next call. The operator's `WARMPROMPT_MODE` outranks the application's."""
        chosen = os.environ.get("WARMPROMPT_MODE", "").strip().lower()
        return _checked_mode(chosen, f"WARMPROMPT_MODE={chosen!r}") if chosen else self.mode

    @property
    def is_shared(self) -> bool:
        """Whether other processes can use the store too."""
        return not isinstance(self.store, MemoryStore)

    def setup_for(self, api: str, name: str | None) -> Setup:
        """Return the setup of one conversation, or of a call with no id, on an API or its shadow."""
        options, log = self.setup.options, self.setup.log
        if api_of(api) != options.api or (name is None and options.keepalive):
            options = replace(options, api=api_of(api), keepalive=options.keepalive and name is not None)
        return Setup(
            definition=self.setup.definition,
            options=options,
            habits=self._habits(),
            identity="none" if name is None else "id",
            worker=short_digest(f"{_PROCESS} {os.getpid()} {hash(self._owner)}") if self.is_shared else 0,
            context=self.setup.context,
            log=replace(log, conversation=name) if isinstance(log, RequestLog) else log,
        )

    def session(self, name: str) -> Session:
        """Return this process's copy of a conversation. With a shared store it may be stale until it is pulled."""
        if isinstance(self.store, MemoryStore):
            return self.store.session(name, self.namespace)
        return _LIVE.session(self._key(name), origin_of(self.store))

    async def pull(self, session: Session) -> bool:
        """Bring a session up to date, and say whether the store answered."""
        return isinstance(self.store, MemoryStore) or await session.pull(StoreAccess(self.store, self.is_async))

    async def push(self, session: Session) -> None:
        """Save a session."""
        if not isinstance(self.store, MemoryStore):
            await session.push(StoreAccess(self.store, self.is_async), self.setup.options)

    async def delete(self, name: str) -> None:
        """Forget a conversation, here and in the store. It raises if the store cannot be reached."""
        self.session(name).clear()
        if not isinstance(self.store, MemoryStore):
            await StoreAccess(self.store, self.is_async).delete(self._key(name))

    async def pull_habits(self) -> bool:
        """Learn from other workers on this process's first calls, and say whether the store answered."""
        habits = self._habits()
        if isinstance(self.store, MemoryStore) or habits.syncs >= _EAGER_SYNCS:
            return True
        return await self._sync(habits, StoreAccess(self.store, self.is_async).get(self._key(_HABITS_KEY)))

    async def push_habits(self) -> None:
        """Exchange habits with other workers: after each of the first calls, and then now and again."""
        habits = self._habits()
        habits.syncs += 1
        if not isinstance(self.store, MemoryStore) and (
            habits.syncs <= _EAGER_SYNCS or habits.syncs % _SYNC_EVERY == 0
        ):
            stored = sharing.export(habits)
            await self._sync(habits, StoreAccess(self.store, self.is_async).swap(self._key(_HABITS_KEY), stored))
            habits.synced = hash(stored)

    async def _sync(self, habits: Habits, command: Awaitable[bytes | None]) -> bool:
        try:
            stored = await command
        except Exception as error:
            logger.info("Habits were not exchanged with the store: %r", error)
            return False
        if stored is not None and hash(stored) != habits.synced:
            habits.synced = hash(stored)
            try:
                sharing.adopt(habits, stored)
            except Exception as error:
                logger.info("The habits in the store are unusable, and will be replaced: %r", error)
        return True

    def lend_work(self, live: LiveState, api: str, body: Json) -> None:
        """Give a call with no id the work cache of the call that it seems to continue. No text of it changes."""
        messages = body.get("messages") or body.get("input") or body.get("contents")
        spare = [each for each in reversed(self._memory.spare_work.copy()) if each.owner == (self._owner, api)]
        if not spare:
            return
        middle = messages[len(messages) // 2] if isinstance(messages, list) and len(messages) > 2 else None
        continued = next((each for each in spare if middle and each.live.work.history.has(middle)), None)
        lender = (continued or spare[0]).live
        live.work, live.as_written = lender.work, lender.as_written
        if continued:
            with suppress(ValueError, IndexError, RuntimeError):  # another thread was quicker
                self._memory.spare_work.remove(continued)

    def keep_work(self, live: LiveState, api: str) -> None:
        """Keep the work cache of a call with no id."""
        self._memory.spare_work.append(SpareWork((self._owner, api), live))

    @property
    def _memory(self) -> MemoryStore:
        return self.store if isinstance(self.store, MemoryStore) else _LIVE

    @property
    def _owner(self) -> Hashable:
        return self.namespace if isinstance(self.store, MemoryStore) else (origin_of(self.store), self.namespace)

    def _habits(self) -> Habits:
        return self._memory.habits(self._owner)

    def _key(self, name: str) -> str:
        return f"{self.namespace}/{name}" if self.namespace else name


def checked_name(name: object) -> str:
    """Return a conversation's id, or raise if it is none."""
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise PromptError(f"conversation={name!r:.60} must be an id as text, of 1 to {_LONGEST_NAME} characters.")
    return name


def _checked_mode(mode: str, given_as: str) -> Mode:
    if mode not in get_args(Mode):
        raise PromptError(f"{given_as} is unknown; use one of {', '.join(get_args(Mode))}.")
    return cast(Mode, mode)


def _checked_store(store: Any, can_wait: bool) -> MemoryStore | Store:
    if store is None or isinstance(store, MemoryStore):
        return store or _DEFAULT_STORE
    shared: Store = store if hasattr(store, "swap") and isinstance(store, Store) else RedisStore(store)
    if is_async(shared) and not can_wait:
        raise PromptError("A sync client cannot wait for an async store; give it a plain one, such as redis.Redis.")
    return shared
