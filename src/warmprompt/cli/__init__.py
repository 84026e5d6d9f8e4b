"""The `warmprompt` command."""

from __future__ import annotations

import logging
import sys

import typer

from ..errors import WarmpromptError
from ..report.terminal import printable
from .audit import audit
from .show import show

UNUSABLE_INPUT = 2

app = typer.Typer(
    help="Keep an agent's prompt cache warm, and find out why it missed.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(show)
app.command()(audit)


@app.callback()
def _commands() -> None:
    logging.getLogger("warmprompt").setLevel(logging.ERROR)  # the commands show these events themselves


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except WarmpromptError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(UNUSABLE_INPUT)
