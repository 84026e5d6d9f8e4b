"""What is chosen for a whole conversation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ..assembly.definition import PromptDefinition
from ..cache.lifetimes import TTLS
from ..errors import PromptError
from ..habits.table import Habits
from ..plain import Json
from ..profiles import Api, Profile, Route, profile_for
from ..wire import wire_for


@dataclass(frozen=True, kw_only=True)
class Options:
    """The choices that are part of a dump."""

    api: Api
    route: Route
    overrides: Mapping[str, Any]
    ttl: str
    keepalive: bool
    keep_results: int | None = None
    #: Trust a thinking block only if its reply was recorded. For state that several workers share.
    needs_record: bool = False

    def __post_init__(self) -> None:
        wire_for(self.api)
        for name, allowed in (("route", get_args(Route)), ("ttl", ("auto", *TTLS))):
            if getattr(self, name) not in allowed:
                raise PromptError(f"{name}={getattr(self, name)!r} is unknown; use one of {', '.join(allowed)}.")
        if self.keep_results is not None and (type(self.keep_results) is not int or self.keep_results < 1):
            raise PromptError(f"keep_results={self.keep_results!r} must be a number of model turns, at least 1.")

    def profile(self, model: str) -> Profile:
        return profile_for(model, self.api, self.route, self.overrides)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The prompt and the options of a conversation, and what its application passes in."""

    definition: PromptDefinition
    options: Options
    habits: Habits
    #: What says that requests belong together: one `Conversation` object, an id that users could share, or nothing.
    identity: Literal["object", "id", "none"] = "object"
    worker: int = 0  #: Tells this process from others that share the state.
    context: Any = None
    log: Callable[[Json], object] | None = None

    def __post_init__(self) -> None:
        if self.log is not None and not callable(self.log):
            raise PromptError(f"log={self.log!r} must be a function; for a file, use RequestLog(path).")
