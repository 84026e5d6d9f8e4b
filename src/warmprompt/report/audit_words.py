"""The sentences of an audit, which the terminal, the page and the test assertion share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..audit.results import Audit, Cost, Finding, Miss

_MOST_NUMBERS = 8


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def money(cost: Cost) -> str:
    dollars = f"${cost.dollars:,.{4 if 0 < cost.dollars < 0.1 else 2}f}"
    if not cost.base_tokens:
        return dollars
    return f"{dollars} + " * bool(cost.dollars) + f"{cost.base_tokens:,.0f} base tokens"


def requests(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _MOST_NUMBERS:,} more" * (len(numbers) > _MOST_NUMBERS)
    return f"request{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NUMBERS]))}{more}"


def tokens(finding: Finding) -> str:
    changed = f"{counted(finding.changed, 'token')} changed, " * bool(finding.changed)
    return f"{changed}{finding.billed_again:,}{' tokens' * (not changed)} billed again"


def where(audit: Audit, number: int, miss: Miss) -> str:
    row, found = audit.rows[number - 1], miss.difference
    parts = [f"{row.file}:{row.line}" if row.file else f"request {number}", miss.detail]
    if found and found.message is not None:
        parts.append(f"message {found.message}")
    if found and found.offset:
        parts.append(f"character {found.offset:,}")
    return ", ".join(filter(None, parts))


def what_if(audit: Audit) -> Iterator[tuple[str, str, str]]:
    """Each variant's name, cost and change against the log, which is given only where costs have one unit."""
    costs = audit.what_if.costs if audit.what_if else {}
    logged = next(iter(costs.values()), Cost())
    for index, (name, cost) in enumerate(costs.items()):
        is_comparable = index and bool(logged.dollars) != bool(logged.base_tokens)
        yield name, money(cost), f"{sum(cost) / sum(logged) - 1:+.0%}" if is_comparable else ""


def caveats(audit: Audit) -> Iterator[str]:
    yield "Costs are for input only, at list prices."
    if audit.cost.base_tokens:
        yield "A base token is the price of one uncached token, on a model without a list price."
    if audit.modelled:
        yield f"The log has no cache counts for {counted(audit.modelled, 'request')}, so those are modelled."
    if not audit.timed:
        yield "The log has no times, so expiry and races cannot be seen."
    if audit.backwards * 2 > len(audit.rows):
        yield "The log seems to run newest first, which makes these findings unsound: sort it by time."
    if audit.what_if and audit.what_if.unreplayed:
        yield (
            f"The replay through warmprompt leaves {counted(audit.what_if.unreplayed, 'request')} as logged: "
            "prepared already, continuing a history on the server, or malformed."
        )
    if audit.forgotten:
        yield (
            f"{counted(audit.forgotten, 'request')} began in mid-conversation after idle conversations were dropped "
            "from memory, and count as first requests."
        )
