"""`warmprompt audit`. Rich and Jinja are slow to import, so they load only for the reports that need them."""

from __future__ import annotations

import gc
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from ..audit.auditor import audit_logs
from ..audit.example import EXAMPLE
from ..audit.folders import Place, default_places
from ..audit.results import Audit
from ..errors import LogError
from ..profiles import Route
from ..report.audit_json import json_lines
from ..report.audit_words import unread_lines
from ..report.terminal import console

_AGE = re.compile(r"(\d{1,5}) ?([hdw])")
_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


def _rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise typer.BadParameter(f"{text!r} is no rate; write one as 0.8 or as 80%.")
    return rate


def _since(text: str) -> float:
    if age := _AGE.fullmatch(text.strip().lower()):
        return time.time() - int(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise typer.BadParameter(
            f"{text!r} is no time; write a date as 2026-12-01, or an age as 12h, 7d or 4w."
        ) from None


def audit(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="LOG",
            help="Transcripts, traces or request logs, or folders of them. By default, your coding agents' folders.",
        ),
    ] = None,
    since: Annotated[
        float | None,
        typer.Option(metavar="WHEN", parser=_since, help="Only calls from a date (2026-12-01) or an age (7d) on."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the audit as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(metavar="RATE", parser=_rate, help="Exit with 1 if less of the input is read from the cache."),
    ] = None,
    what_if: Annotated[
        bool, typer.Option(help="Replay the traffic with other lifetimes and markers, and through warmprompt.")
    ] = True,
    route: Annotated[Route | None, typer.Option(help="Who served the model, if the log does not show it.")] = None,
    example: Annotated[bool, typer.Option("--example", help="Audit the example log that ships with this.")] = False,
) -> None:
    """Explain each cache miss in agents' transcripts, traces or logged requests, and say what it cost."""
    with _rare_collections():
        places = _places(logs or [], example=example)
        with _progress_bar() as progress:
            result = audit_logs(places, what_if=what_if, route=route, since=since, progress=progress)
        if example:
            for row in result.rows:
                row.file = Path(row.file).name
        if html:
            _refuse_to_overwrite(html, result, logs or [])
        _print(result, as_json=as_json)
        if html:
            _write_page(html, result)
    if fail_under is not None and result.hit_rate < fail_under:
        print(f"The hit rate, {result.hit_rate:.1%}, is under {fail_under:.1%}.", file=sys.stderr)
        raise typer.Exit(1)


def _places(logs: list[Path], *, example: bool) -> list[Place]:
    if example:
        if logs:
            raise LogError("Name logs or use --example, but not both.")
        return [Place(EXAMPLE)]
    if logs:
        return [Place(log) for log in logs]
    defaults = default_places()
    if found := [place for place in defaults if place.is_folder()]:
        return found
    tried = ", ".join(str(place.path) for place in defaults)
    raise LogError(f"No coding agent's folder was found. Name a log or a folder, or try --example. Tried: {tried}.")


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Keep the garbage collector from running often. An audit keeps many objects and makes next to no cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], object] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True) as progress:
        task = progress.add_task("Auditing", total=None)
        yield lambda count, size: progress.update(task, advance=count, total=size or None)


def _refuse_to_overwrite(page: Path, result: Audit, logs: list[Path]) -> None:
    if not page.exists():
        return
    read = {*logs, *map(Path, {row.file for row in result.rows})}
    if any(log.exists() and page.samefile(log) for log in read):
        raise LogError(f"{page}: --html would overwrite this log; name another file.")


def _print(result: Audit, *, as_json: bool) -> None:
    for line in unread_lines(result):
        print(line, file=sys.stderr)
    if as_json:
        sys.stdout.writelines(f"{line}\n" for line in json_lines(result))
    else:
        from ..report.audit_text import audit_view

        console().print(audit_view(result))


def _write_page(path: Path, result: Audit) -> None:
    from ..report.audit_page import audit_page

    try:
        path.write_text(audit_page(result), encoding="utf-8")
    except OSError as error:
        raise LogError(f"{path}: cannot be written: {error.strerror or error}.") from error
