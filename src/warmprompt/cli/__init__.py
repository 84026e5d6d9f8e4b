"""The `warmprompt` command."""

from __future__ import annotations

import logging
import sys
from typing import Annotated

import typer

from ..errors import WarmpromptError
from ..report.terminal import printable
from .audit import audit
from .serve import serve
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
app.command()(serve)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version  # slow to import

        print(f"warmprompt {version('warmprompt')}")
        raise typer.Exit


@app.callback()
def _commands(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    logging.getLogger("warmprompt").setLevel(logging.ERROR)  # the commands show these events themselves


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except WarmpromptError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(UNUSABLE_INPUT)
