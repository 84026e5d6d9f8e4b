"""An audit as one self-contained HTML page, without scripts."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.resources import files
from math import ceil, floor, log10
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from ..audit.causes import duration
from ..audit.results import Audit, Row
from . import audit_words as words
from .terminal import printable

_MOST_BARS = 200  # beyond that, a bar is the mean of several requests
_PAUSE = 300  # seconds
_MOST_LISTED = 200


class Bar(NamedTuple):
    name: str
    first: int  #: The number of its first request.
    read: int
    written: int
    uncached: int
    rank: int | None  #: Of its most expensive finding.
    pause: str | None


def audit_page(audit: Audit) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": printable, "number": "{:,}".format}
    template = environment.from_string(files(__package__).joinpath("audit.html").read_text(encoding="utf-8"))
    size = ceil(len(audit.rows) / _MOST_BARS)
    bars = list(_bars(audit, size))
    top = _round_up(max(bar.read + bar.written + bar.uncached for bar in bars))
    logs = list(dict.fromkeys(row.file for row in audit.rows))
    return template.render(audit=audit, bars=bars, size=size, top=top, logs=logs, words=words, most=_MOST_LISTED)


def _bars(audit: Audit, size: int) -> Iterator[Bar]:
    ranks = {finding: rank for rank, finding in enumerate(audit.findings[:_MOST_LISTED], 1)}
    for start in range(0, len(audit.rows), size):
        rows = audit.rows[start : start + size]
        counts = ((row.billed.read or 0, row.billed.written or 0, row.billed.uncached or 0) for row in rows)
        read, written, uncached = (sum(column) // len(rows) for column in zip(*counts, strict=True))
        rank = min((ranks[row.finding] for row in rows if row.finding in ranks), default=None)
        pause = max(row.pause or 0 for row in rows)
        yield Bar(
            _name(rows), rows[0].number, read, written, uncached, rank, duration(pause) if pause > _PAUSE else None
        )


def _name(rows: list[Row]) -> str:
    if len(rows) > 1:
        return f"Mean of requests {rows[0].number} to {rows[-1].number}"
    return f"Request {rows[0].number}, conversation {rows[0].conversation}"


def _round_up(tokens: int) -> int:
    unit = 10 ** floor(log10(max(tokens, 100)))
    return int(next(step * unit for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if step * unit >= tokens))
