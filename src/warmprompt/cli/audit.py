"""`warmprompt audit`"""

from __future__ import annotations

import gc
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from ..audit.auditor import audit_logs
from ..audit.example import EXAMPLE
from ..audit.results import Audit
from ..errors import LogError
from ..profiles import Route
from ..report.audit_json import json_lines
from ..report.audit_page import audit_page
from ..report.audit_text import audit_view, unread_lines
from ..report.terminal import console


def _rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise typer.BadParameter(f"{text!r} is no rate; write one as 0.8 or as 80%.")
    return rate


def audit(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="LOG", help="JSON Lines, a JSON array, HAR or a VCR cassette, or one gzipped."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the audit as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(metavar="RATE", parser=_rate, help="Exit with 1 if less of the input is read from the cache."),
    ] = None,
    what_if: Annotated[
        bool, typer.Option(help="Replay the traffic through warmprompt and under each lifetime.")
    ] = True,
    route: Annotated[Route | None, typer.Option(help="Who served the model, if the log does not show it.")] = None,
    example: Annotated[bool, typer.Option("--example", help="Audit the example log that ships with this.")] = False,
) -> None:
    """Replay logged requests and explain each cache miss."""
    if bool(logs) == example:
        raise LogError("Name one or more logs, or try --example.")
    if html and html.exists() and any(log.exists() and html.samefile(log) for log in logs or ()):
        raise LogError(f"{html}: --html would overwrite this log; name another file.")
    result = _with_progress(logs or [EXAMPLE], what_if, route)
    for row in result.rows if example else ():
        row.file = EXAMPLE.name
    for line in unread_lines(result):
        print(line, file=sys.stderr)
    if as_json:
        sys.stdout.writelines(f"{line}\n" for line in json_lines(result))
    else:
        console().print(audit_view(result))
    if html:
        _write(html, audit_page(result))
    if fail_under is not None and result.hit_rate < fail_under:
        print(f"The hit rate, {result.hit_rate:.1%}, is under {fail_under:.1%}.", file=sys.stderr)
        raise typer.Exit(1)


def _with_progress(logs: list[Path], what_if: bool, route: Route | None) -> Audit:
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        size = sum(log.stat().st_size for log in logs if log.is_file())
        task = progress.add_task("Auditing", total=size or None)
        thresholds = gc.get_threshold()
        gc.set_threshold(100_000)  # an audit keeps many objects and makes next to no cycles
        try:
            return audit_logs(logs, what_if=what_if, route=route, progress=partial(progress.advance, task))
        finally:
            gc.set_threshold(*thresholds)


def _write(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise LogError(f"{path}: cannot be written: {error.strerror or error}.") from error
