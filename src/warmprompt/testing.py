"""An assertion for your own tests."""

from __future__ import annotations

import io
import json
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, get_args

from rich.console import Console, Group

from .audit.auditor import Auditor
from .audit.readers import entry_of
from .audit.readers.decoding import BadRecord
from .audit.results import Audit, Finding
from .cache.causes import Cause
from .errors import RequestError
from .profiles import Api, Route
from .report.audit_text import problems
from .wire import wire_for
from .wire.base import field
from .wire.copying import Copier

__all__ = ["assert_cache_safe"]

#: A test's prompts are short, and a fault in them must show as it would in long ones.
_NO_MINIMUM = {"minimum": 0, "step": 1}


def assert_cache_safe(
    requests: Iterable[Mapping[str, Any]],
    *,
    api: Api | None = None,
    route: Route | None = None,
    allow: Collection[Cause] = (),
) -> None:
    """Fail if these requests, sent in this order, would miss the cache or break a provider's rule.

    Args:
        requests: Request bodies, or records of a log. Copy each when it is sent, if your agent edits it later.
        api: The format of the requests; by default it is told from their shape.
        route: Who serves the model; by default its maker.
        allow: Causes that are no failure, such as `model_changed`.
    """
    __tracebackhide__ = True
    if unknown := sorted(set(allow) - set(get_args(Cause))):
        raise RequestError(f"{unknown[0]!r} is no cause; allow takes a list of {', '.join(get_args(Cause))}.")
    if isinstance(requests, Sequence) and _share_a_history(requests):
        warnings.warn(
            "These requests hold one list of messages, so no edit can show; copy each when sent.", stacklevel=2
        )
    audit = _audited(requests, api=api, route=route)
    audit.findings = [finding for finding in audit.findings if _is_miss(finding) and finding.cause not in allow]
    if audit.findings or audit.violations:
        raise AssertionError(_explanation(audit))


def _audited(requests: Iterable[Mapping[str, Any]], *, api: Api | None, route: Route | None) -> Audit:
    auditor, copier = Auditor(priced=False, profile=_NO_MINIMUM), Copier(wire_for(api or "anthropic"))
    for number, request in enumerate(requests, 1):
        try:
            entry = entry_of("", number, json.loads(json.dumps(copier.copy(request), default=repr)))
        except BadRecord as fault:
            raise RequestError(f"Request {number} is {fault}.") from None
        entry.api, entry.route = api or entry.api, route or entry.route
        auditor.add(entry)
    audit = auditor.finish()
    if audit.skipped:
        raise RequestError(f"Request {audit.skipped[0].line} cannot be read. {audit.skipped[0].reason}")
    if not audit.rows:
        raise AssertionError("There are no requests to check.")
    return audit


def _is_miss(finding: Finding) -> bool:
    """Return whether a finding is about one conversation's cache. A test's traffic says nothing about the rest."""
    return not finding.across_conversations and finding.cause != "unread_writes"


def _explanation(audit: Audit) -> str:
    text = io.StringIO()
    Console(file=text, width=100, color_system=None, markup=False, emoji=False).print(Group(*problems(audit)))
    lines = map(str.rstrip, text.getvalue().splitlines())
    return "\n".join(["These requests break the prompt cache or a provider's rule.", *lines])


def _share_a_history(requests: Sequence[Any]) -> bool:
    """Tell whether all hold one list, as the arguments that a mock recorded do when the agent appends to it."""
    found = [field(each, "messages") or field(each, "input") or field(each, "contents") for each in requests]
    return (
        len(found) > 1 and isinstance(found[0], list) and len(found[0]) > 1 and all(each is found[0] for each in found)
    )
