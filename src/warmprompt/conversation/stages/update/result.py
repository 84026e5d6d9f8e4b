"""The results of the update stage: an `Update`, or on the way to one a `Rebuild`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ....assembly.passages import Passage
from ....events import Event
from ....habits.habit import Arrangement
from ....habits.lines import Lines
from ...content.head import Head
from ...content.notes import Change
from ...content.tools import ToolPlan
from ...state.branches import SentRequest


@dataclass(frozen=True, kw_only=True)
class Update:
    """What this request tells the model."""

    head: Head
    arrangement: Arrangement
    keeps_head: bool
    head_is_held: bool = False  #: The server has the head, so the request goes without.
    sends_instructions: bool = False  #: Though the head is held, the caller's `instructions` are sent as they are.
    head_lines: Lines | None = None  #: Of the caller's part of a new head, for the habit to find shared text in.
    head_survival: float = 1.0  #: The chance that the next request has the same head.
    earlier: tuple[SentRequest, ...] = ()  #: The requests whose notes stay.
    note: tuple[Change, ...] = ()
    latest: tuple[Change, ...] = ()  #: Text for this request only.
    latest_after: int = 0  #: How many messages precede that.
    turn_scoped: tuple[Change, ...] = ()  #: The same, in a message that the provider hides after one turn.
    visible: Mapping[str, Passage]  #: What the model knows after the note.
    tools: ToolPlan
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Rebuild:
    """The old head cannot stay, or there is none."""

    reason: str | None  #: For the event. None if there is nothing to report, as on a first call.
    refreshes: bool = True  #: Snapshots are computed again.
    as_written: bool = False  #: Thinking that was made without us is bound to the caller's own prompt.
