"""Where and when the agent works."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterable
from datetime import date as Date
from datetime import datetime
from itertools import islice

from ..section import Section, argument_count
from .disk import CLUTTER, StrPath, as_strings, printable, project_folder
from .priorities import PRIORITIES

MAX_ENTRIES = 200
# strftime would follow the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def date(clock: Callable[..., Date | float] = datetime.now) -> Section:
    """Today's date, with a note at midnight.

    `clock` returns a date, a datetime or seconds since the epoch. It may take the context, for a user's own time zone.
    """
    takes_context = callable(clock) and argument_count(clock)

    def today(context: object) -> str:
        now = clock(context) if takes_context else clock()
        day = now if isinstance(now, Date) else Date.fromtimestamp(now)
        return f"Today is {_WEEKDAYS[day.weekday()]}, {day.isoformat()[:10]}."

    # In the project's zone, the date would end the sharing of the project's rules every night.
    return Section("date", today, scope="conversation", priority=PRIORITIES["date"], watch=today)


def environment(
    root: StrPath, *, model: str | None = None, tools: Iterable[str] | None = None, env: Iterable[str] = ()
) -> Section:
    """The working directory and platform; if given, the model, the enabled tools and the variables named in `env`."""
    facts = [f"Working directory: {project_folder(root)}", f"Platform: {platform.system()}"]
    if model:
        facts.append(f"Model: {model}")
    if tools is not None:
        facts.append(f"Enabled tools: {', '.join(sorted(as_strings(tools))) or 'none'}")
    allowed = sorted(as_strings(env))

    def describe() -> str:
        variables = [f"Environment variable {name}={os.environ[name]}" for name in allowed if name in os.environ]
        return "\n".join(map(printable, facts + variables))

    return Section("environment", describe, scope="conversation", priority=PRIORITIES["environment"], watch=describe)


def project_structure(root: StrPath) -> Section:
    """The top level of the project as the conversation starts. Anyone can name a file, so it is untrusted."""
    folder = project_folder(root)

    def describe() -> str | None:
        with os.scandir(folder) as listing:
            wanted = (entry for entry in listing if entry.name not in CLUTTER)
            entries = list(islice(wanted, MAX_ENTRIES + 1))
        if len(entries) > MAX_ENTRIES:  # which of them came first is up to the file system, so none is named
            return f"The working directory has more than {MAX_ENTRIES} entries."
        if not entries:
            return None
        names = sorted(_entry_name(entry) for entry in entries)
        return "\n".join(["The working directory held these when the conversation began:", *names])

    priority = PRIORITIES["project_structure"]
    return Section("project_structure", describe, scope="conversation", priority=priority, trusted=False)


def _entry_name(entry: os.DirEntry[str]) -> str:
    name = printable(entry.name)
    return f"{name}/" if os.path.isdir(entry) else name  # noqa: PTH112
