"""Anthropic's header for beta features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .base import given

BETA_HEADER = "anthropic-beta"


def with_betas(headers: Mapping[str, Any], betas: Iterable[str]) -> dict[str, str]:
    """Return the beta header, in the spelling that `headers` has, with their betas and then these."""
    own = {name: value for name, value in headers.items() if name.lower() == BETA_HEADER}
    present = [beta.strip() for value in own.values() if given(value) for beta in value.split(",")]
    return {next(iter(own), BETA_HEADER): ",".join(dict.fromkeys([*present, *betas]))}
