"""What a conversation remembers between requests."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...cache.blocks import Chain
from ...cache.simulate import Entry
from ...plain import Json
from ..content.history import History, Message
from ..content.tools import Toolset
from .branches import Branch
from .ledger import Ledger


@dataclass(kw_only=True)
class State:
    """All that a dump holds, options aside."""

    branches: list[Branch] = field(default_factory=list)
    key_orders: dict[frozenset[Any], tuple[Any, ...]] = field(default_factory=dict)
    entries: dict[int, Entry] = field(default_factory=dict)  #: What its requests stored in the provider's cache.
    touched: tuple[str, ...] = ()
    epochs: dict[str, int] = field(default_factory=dict)  #: How often each section was invalidated.
    has_paused: bool = False  #: A pause has outlived the short lifetime.
    model: str = ""  #: Of the last request.
    is_fork: bool = False
    scale: float = 1.0  #: Reported tokens over estimated ones.
    ledger: Ledger = field(default_factory=Ledger)

    def forked(self) -> State:
        """Return the state of a fork: the same branches, each with its newest note pinned, and an empty ledger."""
        branches = []
        for branch in self.branches:
            *earlier, last = branch.sent
            branches.append(replace(branch, sent=(*earlier, replace(last, pinned=last.tools is None))))
        epochs, entries = dict(self.epochs), dict(self.entries)
        return replace(self, branches=branches, epochs=epochs, entries=entries, is_fork=True, ledger=Ledger())


class Annotated(NamedTuple):
    """The messages made of one message and its notes, kept for the next request."""

    source: tuple[object, ...]
    messages: list[Message]
    payloads: list[Json]
    copies: list[Json]  #: Of the payloads. They show whether the sender edited what it was given.


@dataclass(frozen=True, kw_only=True)
class WorkCache:
    """Work that the next request can reuse. Losing it changes no byte."""

    history: History = field(default_factory=History)
    toolset: Toolset = field(default_factory=Toolset)
    system: Message | None = None
    annotated: dict[int, Annotated] = field(default_factory=dict)
    chain: Chain | None = None
