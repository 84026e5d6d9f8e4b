"""What `wrap` puts into a copy of a client, whichever package that is from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from ..adapters.binding import Binding, Caller

_ATTRIBUTE = "_warmprompt_hook"


class Hook(ABC):
    """Stands between a client and its provider. Without a binding it lets calls pass, also past `instrument`."""

    binding: Binding | None

    @abstractmethod
    def caller(self) -> Caller:
        """Describe the client as it is now."""

    @abstractmethod
    def rebound(self, binding: Binding | None, /) -> Any:
        """Return a copy of the client with another binding."""

    def attach(self, client: Any) -> None:
        """Let `hook_of` find this hook on a client."""
        vars(client)[_ATTRIBUTE] = self


def hook_of(client: Any) -> Hook | None:
    """Return the hook of a client that `wrap` or `unwrap` returned."""
    hook: Hook | None = getattr(client, "__dict__", {}).get(_ATTRIBUTE)
    return hook
