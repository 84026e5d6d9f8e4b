"""Carries a history past the step in which Anthropic's SDK copies every value of a request.

That step takes half of a call's time, and warmprompt keeps a copy of its own, which grows only by what is new.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True)
class _Packed:
    """The SDK leaves an object that it does not know as it is."""

    messages: list[Any]


def with_history_packed(options: Any) -> Any:
    """Return a request's options with its messages hidden from the SDK, if it would have nothing to do on them."""
    body = options.json_data
    if type(body) is not dict or type(messages := body.get("messages")) is not list or not _is_ready(messages):
        return options
    packed = copy.copy(options)
    vars(packed)["json_data"] = body | {"messages": _Packed(list(messages))}
    return packed


def unpack_history(options: Any) -> None:
    """Put the messages back. The body is the SDK's own copy, which its retries and traces go on to read."""
    body = options.json_data
    if type(body) is dict and isinstance(packed := body.get("messages"), _Packed):
        body["messages"] = packed.messages


def _is_ready(messages: list[Any]) -> bool:
    """Whether they hold nothing for the SDK to read or drop, such as a file, a generator or an omitted argument."""
    try:
        _encode(messages)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def _pass_model(value: object) -> None:
    if not hasattr(value, "model_dump"):
        raise TypeError(type(value))


_encode = msgspec.json.Encoder(enc_hook=_pass_model).encode
