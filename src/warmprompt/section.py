"""A section: one named part of a prompt, and how often it changes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from .errors import PromptError

Scope = Literal["global", "project", "conversation", "turn"]
Delivery = Literal["auto", "append", "latest", "rewrite"]
OnError = Literal["keep", "drop", "raise"]

#: Text, None for "absent now", or named parts that come and go one by one, the least important first.
Content: TypeAlias = str | Mapping[str, str] | None
ContentFunction: TypeAlias = Callable[[], Content | Awaitable[Content]] | Callable[[Any], Content | Awaitable[Content]]
Watch: TypeAlias = Callable[[], object] | Callable[[Any], object]

ZONES: dict[Scope, int] = {"global": 1, "project": 2, "conversation": 3, "turn": 3}
#: The name under which the request's own system prompt is kept.
CALLERS_SYSTEM = "system"
DEFAULT_PRIORITY = 50
_NAME = re.compile(r"\w[\w .\-/]{0,99}")


@dataclass(frozen=True, eq=False)
class Section:
    """One part of a system prompt.

    Args:
        name: Unique in its prompt. The model sees it in notes.
        content: Text, a dict of named parts or None; or a plain or async function that returns one of these, and
            takes no argument or the conversation's context.
        scope: Who shares the text: `global`, `project`, `conversation` or `turn`. Without one, text counts as
            `conversation` and a function as `turn`.
        priority: A smaller number comes first in its zone and is cut last.
        watch: Returns a cheap fingerprint. When that changes, the content is computed again.
        after: Sections that this one must follow, even if that moves it to a later zone.
        delivery: How a change reaches the model: `auto`, `append`, `latest` or `rewrite`.
        reason: Why the section is declared as it is. `rewrite` needs one.
        required: Never cut to fit the budget.
        trusted: False keeps the text out of system messages.
        on_error: When a function raises, `keep` the last value, `drop` the section, or `raise`.
    """

    name: str
    content: Content | ContentFunction = field(repr=False)
    _: KW_ONLY
    scope: Scope | None = None
    priority: int = DEFAULT_PRIORITY
    watch: Watch | None = field(default=None, repr=False)
    after: str | Sequence[str] = ()
    delivery: Delivery = "auto"
    reason: str | None = None
    required: bool = False
    trusted: bool = True
    on_error: OnError = "keep"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise PromptError(f"{self.name!r} is no section name: use up to 100 letters, digits, spaces and _ . - /")
        is_many = isinstance(self.after, Iterable) and not isinstance(self.after, str)
        object.__setattr__(self, "after", tuple(self.after) if is_many else (self.after,))
        if fault := self._fault():
            raise PromptError(f"Section {self.name!r}: {fault}")

    def _fault(self) -> str | None:
        choices = {"scope": (*get_args(Scope), None), "delivery": get_args(Delivery), "on_error": get_args(OnError)}
        for option, allowed in choices.items():
            if getattr(self, option) not in allowed:
                return f"{option}={getattr(self, option)!r} is unknown; use one of {', '.join(filter(None, allowed))}."
        if not all(isinstance(name, str) for name in self.after):
            return "after takes the names of sections."
        if not isinstance(self.priority, int | float):
            return f"priority must be a number, not {self.priority!r}."
        if not (callable(self.content) or is_content(self.content)):
            return f"content must be text or a function that returns text, not {type(self.content).__name__}."
        if self.watch is not None and not (callable(self.watch) and callable(self.content)):
            return "watch must be a function, and needs content that is a function too."
        if self.delivery == "rewrite" and not self.reason:
            return "delivery='rewrite' loses the cache on every change; say why with reason=."
        for function in filter(callable, (self.content, self.watch)):
            if argument_count(function) > 1:
                return "its functions take no argument, or one: the conversation's context."
            if self.scope == "global" and argument_count(function):
                return "a global section is shared by all users and gets no context; use a narrower scope."
        return None

    @property
    def effective_scope(self) -> Scope:
        """The declared scope, or the one that follows from the content."""
        return self.scope or ("turn" if callable(self.content) else "conversation")


@dataclass(frozen=True)
class FileStatus:
    """What became of one instruction file. `part` is its key in the section's content."""

    path: str
    status: Literal["loaded", "waiting", "skipped", "cut"]
    reason: str
    part: str | None = None


@dataclass(frozen=True)
class Problem:
    """Something to mend. An error fails `warmprompt show --check`; a warning fails only `--strict`."""

    message: str
    path: str | None = None
    line: int | None = None
    severity: Literal["error", "warning"] = "error"


@dataclass(frozen=True)
class LoadReport:
    files: tuple[FileStatus, ...] = ()
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSection(Section):
    """A section that is read from files. Its functions get the paths touched so far, in place of the context."""

    report: Callable[[tuple[str, ...]], LoadReport] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Precedence:
    """Which source of a prompt won, and which sources or sections it displaced."""

    winner: str
    displaced: tuple[str, ...] = ()


def is_content(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and isinstance(text, str) for key, text in value.items())
    return value is None or isinstance(value, str)


def argument_count(function: Callable[..., object]) -> int:
    """How many arguments a function cannot be called without."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # built-ins such as time.time publish no signature
        return 0
    return sum(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
