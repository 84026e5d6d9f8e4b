"""The `warmprompt` command."""

from __future__ import annotations

import atexit
import gc
import logging
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import WarmpromptError
from ..report.terminal import printable

UNUSABLE_INPUT = 2
#: Each is the function of that name in the module of that name.
_COMMANDS = ("show", "audit", "serve")


class _LazyCommands(TyperGroup):
    """Imports a command only when it is asked for, since start-up is much of a typical run."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        alone = typer.Typer(add_completion=False)
        alone.command()(getattr(import_module(f".{cmd_name}", __name__), cmd_name))
        return typer.main.get_command(alone)


app = typer.Typer(
    cls=_LazyCommands,
    help="Keep an agent's prompt cache warm, and find out why it missed.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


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
    atexit.register(gc.freeze)  # or Python ends by searching every object for cycles
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except WarmpromptError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(UNUSABLE_INPUT)
