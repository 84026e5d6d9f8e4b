"""A console on which users' text stays text. Rich is slow to import, so it loads when something is drawn."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    """Make a console that takes no text for markup."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def printable(text: object) -> str:
    """Spell control characters out, so that a file name or a log cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def one_line(text: str) -> str:
    """Make text printable, and spell its line breaks and tabs out too."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def table(*columns: str) -> Table:
    """Make a table without borders. A column whose title starts with `>` holds numbers."""
    from rich.table import Table

    made = Table(box=None, pad_edge=False, padding=(0, 1), header_style="dim")
    for title in columns:
        is_number = title.startswith(">")
        made.add_column(title.lstrip(">"), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    return made
