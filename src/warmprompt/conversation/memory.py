"""Everything that a conversation remembers between requests."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..cache.blocks import Chain
from ..cache.simulate import Entry
from ..plain import Json
from .history import History, Turn
from .journal import Line
from .ledger import Ledger
from .toolset import Toolset


@dataclass
class Memory:
    """What is dumped."""

    lines: list[Line] = field(default_factory=list)
    key_orders: dict[frozenset[Any], tuple[Any, ...]] = field(default_factory=dict)
    entries: dict[int, Entry] = field(default_factory=dict)
    touched: tuple[str, ...] = ()
    epochs: dict[str, int] = field(default_factory=dict)  #: How often each section was invalidated.
    has_paused: bool = False  #: A pause has outlived the short lifetime.
    model: str = ""  #: Of the last request.
    is_fork: bool = False
    scale: float = 1.0  #: Reported tokens over estimated ones.
    ledger: Ledger = field(default_factory=Ledger)


class Annotated(NamedTuple):
    """The messages made of one turn and its notes, kept for the next request."""

    source: tuple[object, ...]
    turns: list[Turn]
    payloads: list[Json]
    twins: list[Json]  #: Copies, which show whether the sender edited what it was given.


@dataclass(frozen=True)
class Scratch:
    """Work that the next request can reuse. Losing it changes no byte."""

    history: History = field(default_factory=History)
    toolset: Toolset = field(default_factory=Toolset)
    system: Turn | None = None
    annotated: dict[int, Annotated] = field(default_factory=dict)
    chain: Chain | None = None
