"""What a conversation remembers between requests."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field, replace

from ...cache.blocks import Chain
from ...cache.simulate import Entry
from ...habits.habit import Trace
from ..content.annotate import Annotated
from ..content.head import RenderedHead
from ..content.history import History, KeyMemory
from ..content.system import CallersSystem
from ..content.thinking import CheckedThinking, Summary, ThinkingBinding
from ..content.tools import Toolset
from .branches import Branch
from .ledger import Ledger


@dataclass(kw_only=True)
class State:
    """All that a dump holds, options aside."""

    branches: list[Branch] = field(default_factory=list)
    traces: tuple[Trace, ...] = ()  #: Of its last requests, the newest last.
    keys: KeyMemory = field(default_factory=KeyMemory)
    bindings: dict[int, ThinkingBinding] = field(default_factory=dict)  #: By the digest of a block's signature.
    summaries: dict[int, Summary] = field(default_factory=dict)  #: Likewise.
    entries: dict[int, Entry] = field(default_factory=dict)  #: What its requests stored in the provider's cache.
    entries_as_written: dict[int, Entry] = field(default_factory=dict)  #: What the caller's own would have.
    touched: tuple[str, ...] = ()
    epochs: dict[str, int] = field(default_factory=dict)  #: How often each section was invalidated.
    model: str = ""  #: Of the last request.
    is_fork: bool = False
    affinity: str | None = None  #: The hint by which its requests reach one cache. Empty if it goes without.
    scale: float = 1.0  #: Reported tokens over estimated ones.
    ledger: Ledger = field(default_factory=Ledger)

    def forked(self) -> State:
        """Return the state of a fork: the same branches, each with its newest note pinned, and an empty ledger."""
        branches = []
        for branch in self.branches:
            *earlier, last = branch.sent
            branches.append(replace(branch, sent=(*earlier, replace(last, pinned=last.tools is None))))
        return replace(
            self,
            branches=branches,
            traces=tuple(map(copy, self.traces)),
            keys=replace(self.keys, by_message=dict(self.keys.by_message)),
            bindings=dict(self.bindings),
            summaries=dict(self.summaries),
            entries=dict(self.entries),
            epochs=dict(self.epochs),
            is_fork=True,
            ledger=Ledger(),
        )


@dataclass(frozen=True, kw_only=True)
class WorkCache:
    """Work that the next request can reuse. Losing it changes no byte."""

    history: History = field(default_factory=History)
    toolset: Toolset = field(default_factory=Toolset)
    system: CallersSystem = field(default_factory=CallersSystem)
    head: RenderedHead | None = None
    annotated: dict[int, Annotated] = field(default_factory=dict)
    thinking: CheckedThinking | None = None
    chain: Chain | None = None
