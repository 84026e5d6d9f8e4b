"""An SDK's keyword arguments as the JSON body that goes out."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..plain import Json, as_text
from .base import given

_NOT_IN_BODY = ("extra_headers", "extra_query", "extra_body", "timeout")


def body_of(arguments: Mapping[str, Any]) -> Json:
    """Return the body: the arguments with `extra_body` merged in, and without those that travel beside it."""
    body = {key: value for key, value in arguments.items() if key not in _NOT_IN_BODY}
    return body | (arguments.get("extra_body") or {})


def as_sent(arguments: Mapping[str, Any]) -> Any:
    """Return the body as it would be after a trip through JSON."""
    body = {key: value for key, value in body_of(arguments).items() if given(value)}
    return json.loads(json.dumps(body, default=as_text))
