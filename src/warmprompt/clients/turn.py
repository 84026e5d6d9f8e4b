"""A committed request of a session, while it awaits its reply and its keep-alives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..conversation.live import LiveState, PendingCall
from ..conversation.setup import Setup
from ..events import logger
from ..usage import Usage
from .report import CallReport
from .session import Session
from .sessions import Sessions


@dataclass(frozen=True, kw_only=True)
class Turn:
    """Where a call's response is to be recorded."""

    sessions: Sessions
    name: str | None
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
        """Record the response in the newest state of any worker, save that, and tell the observer."""
        is_stored = self.name is not None
        reachable = self.reachable and (not is_stored or await self.sessions.pull(self.session))
        with self.session.lock:
            usage = self.live.record(self.pending, response, self.setup)
        if is_stored and not self.is_deleted:
            await self.sessions.push(self.session)
        if reachable:
            await self.sessions.push_habits()
        self._report(usage)

    async def record_refusal(self) -> None:
        """Remember that the provider refused the request."""
        self.live.record_refusal(self.pending)
        if self.name is not None and self.reachable and not self.is_deleted:
            await self.sessions.push(self.session)

    def _report(self, usage: Usage | None) -> None:
        observer, settlement = self.sessions.on_call, self.pending.settlement
        if observer is None or settlement is None:
            return
        report = CallReport(
            conversation=self.name,
            api=self.setup.options.api,
            model=self.pending.prepared.request.parts.model,
            mode="shadow" if self.pending.sent_instead else "on",
            usage=usage,
            cause=settlement.cause,
            as_written=settlement.as_written,
            laid_out=settlement.laid_out,
        )
        try:
            observer(report)
        except Exception:
            logger.exception("The function given as on_call= raised.")
