"""A committed request of a session, while it awaits its reply and its keep-alives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..conversation.live import LiveState, PendingCall
from ..conversation.setup import Setup
from .session import Session
from .sessions import Sessions


@dataclass(frozen=True, kw_only=True)
class Turn:
    """Where a call's response is to be recorded."""

    sessions: Sessions
    session: Session
    setup: Setup
    live: LiveState
    pending: PendingCall
    number: int  #: The session's count of calls when it began.
    reachable: bool  #: False spares the call a second wait for a store that is down.

    @property
    def is_deleted(self) -> bool:
        return self.live not in self.session.by_api.values()

    @property
    def is_latest(self) -> bool:
        return self.session.calls == self.number and not self.is_deleted

    async def record(self, response: Any) -> None:
        """Record the response in the newest state of any worker, and save that."""
        if self.reachable:
            await self.sessions.pull(self.session)
        with self.session.lock:
            self.live.record(self.pending, response, self.setup)
        if not self.is_deleted:
            await self.sessions.push(self.session)
