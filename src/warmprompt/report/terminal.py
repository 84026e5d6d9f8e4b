"""A console on which users' text stays text."""

from __future__ import annotations

import re

from rich.console import Console
from rich.table import Table

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def printable(text: object) -> str:
    """Control characters are spelled out, so that a file name or a log cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def table(*columns: str) -> Table:
    """A table without borders. A column whose title starts with `>` holds numbers."""
    made = Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim")
    for title in columns:
        is_number = title.startswith(">")
        made.add_column(title.lstrip(">"), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    return made
