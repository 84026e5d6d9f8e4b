"""Where the clients of the Anthropic and OpenAI SDKs keep their credentials, of which each client has a few."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..adapters.identity import credentials_in, source_of

#: Sources of tokens, and settings that a client may fill in from its environment on its first call.
_SOURCES = (
    "credentials",
    "google_credentials",
    "workload_identity",
    "project_id",
    "_api_key_provider",
    "_azure_ad_token_provider",
    "_bedrock_token_provider",
    "_token_provider",
)
#: What an application may set on a client at any time.
_SETTINGS = (
    "auth_token",
    "access_token",
    "_azure_ad_token",
    "aws_access_key",
    "aws_profile",
    "organization",
    "project",
    "workspace_id",
)
_BEDROCK_SETTINGS = ("aws_access_key_id", "aws_profile", "aws_credentials_provider")


def sources_of(client: Any) -> object:
    """Describe where a client gets its tokens from, and for which endpoint."""
    sources = [getattr(client, name, None) for name in _SOURCES]
    if state := getattr(client, "_bedrock_state", None):
        sources += [getattr(state, name, None) for name in _BEDROCK_SETTINGS]
    else:  # BedrockOpenAI makes one of these for each copy
        sources.append(getattr(client, "_provider", None))
    return str(client.base_url), source_of(sources)


def settings_of(client: Any, call_headers: Mapping[str, Any]) -> object:
    """Describe the endpoint and the fixed credentials of one call."""
    own = vars(client)
    # A client with a function for its key keeps that function's last result here.
    has_key_function = own.get("_api_key_provider") or own.get("_bedrock_token_provider")
    key = None if has_key_function else own.get("api_key")
    named = credentials_in([*own.get("_custom_query", {}).items(), *own.get("_custom_headers", {}).items()])
    if for_this_call := credentials_in(call_headers.items()):
        defaults = credentials_in(client.default_headers.items())  # middleware is shown these as the call's too
        named += [each for each in for_this_call if each not in defaults]
    credentials = [key, *map(own.get, _SETTINGS), *named]
    # A cloud's client that was given no URL completes it on its first call.
    url = str(client.base_url) if own.get("_base_url_overridden", True) else None
    return url, source_of([each or None for each in credentials])
