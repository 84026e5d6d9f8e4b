"""The choices that hold for a whole conversation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from ..cache.lifetimes import TTLS
from ..errors import PromptError
from ..profiles import Api, Profile, Route, profile_for
from ..wire import wire_for


@dataclass(frozen=True)
class Options:
    api: Api
    route: Route
    overrides: Mapping[str, Any]
    ttl: str
    keepalive: bool
    #: Trust a thinking block only if its reply was recorded. For state that several workers share.
    needs_record: bool = False

    def __post_init__(self) -> None:
        wire_for(self.api)
        for name, allowed in (("route", get_args(Route)), ("ttl", ("auto", *TTLS))):
            if getattr(self, name) not in allowed:
                raise PromptError(f"{name}={getattr(self, name)!r} is unknown; use one of {', '.join(allowed)}.")

    def profile(self, model: str) -> Profile:
        return profile_for(model, self.api, self.route, self.overrides)
