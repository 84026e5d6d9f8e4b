"""Who is calling, as a digest that keeps one caller's state apart from another's. No credential is kept."""

from __future__ import annotations

import base64
import json
import re
import weakref
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256
from itertools import count
from pathlib import PurePath
from typing import Any

#: Names of headers and query parameters that carry a credential, or choose an account.
_CREDENTIAL = re.compile(
    r"(^key|auth(orization)?|(api|virtual|subscription|access)[-_]?key|token|secret"
    r"|(organization|project|workspace|account|tenant)(-id)?)$",
    re.IGNORECASE,
)
#: Sources of tokens that are made anew for each client, and the attributes that say whose they are.
_KNOWN_BY = {
    "anthropic.AccessTokenAuth": ("_token_cache",),
    "anthropic.TokenCache": ("_provider", "_async_provider"),
    "anthropic.CredentialsFile": ("config_path",),
    "anthropic.EnvToken": ("_env_var",),
    "anthropic.StaticToken": ("_token",),
    "anthropic.WorkloadIdentityCredentials": ("_federation_rule_id", "_service_account_id", "_workspace_id"),
    "botocore.Credentials": ("access_key",),
    "google.Credentials": ("service_account_email", "_subject", "refresh_token"),
    "httpx.BasicAuth": ("_auth_header",),
    "httpx2.BasicAuth": ("_auth_header",),
}
_JWT = re.compile(r"(?:Bearer )?eyJ[\w-]+\.([\w-]+)\.[\w-]*")
_SUBJECT_CLAIMS = ("sub", "iss", "aud", "tid")
_serials: dict[int, int] = {}
_next_serial = count()


def namespace_of(*facts: object) -> str:
    """Return the digest of an endpoint and of what is known about its caller."""
    return sha256(ascii(facts).encode()).hexdigest()[:32]


def credentials_in(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, str]]:
    """Pick the credentials from headers or query parameters."""
    return sorted((name.lower(), value) for name, value in pairs if _is_credential(name) and isinstance(value, str))


def source_of(credential: Any) -> object:
    """Return plain data that tells a credential, or a source of tokens, from others, and outlasts a rotation.

    It trusts what a token says of itself, so it is only for clients of this process.
    """
    if credential is None or isinstance(credential, bytes | int | float | PurePath):
        return credential
    if isinstance(credential, str):
        return _subject_of(credential) or credential
    if isinstance(credential, list | tuple):
        return [source_of(each) for each in credential]
    if isinstance(credential, Mapping):  # a workload identity's settings
        return {key: value for key, value in credential.items() if isinstance(value, str)}
    if hasattr(credential, "__self__"):  # each lookup of a method makes a new object
        return _serial_of(credential.__self__), credential.__name__
    kind = f"{type(credential).__module__.partition('.')[0]}.{type(credential).__name__}"
    known_by = [getattr(credential, name, None) for name in _KNOWN_BY.get(kind, ())]
    return (kind, source_of(known_by)) if any(known_by) else _serial_of(credential)


@lru_cache(maxsize=512)
def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name))


def _subject_of(token: str) -> list[object] | None:
    """Whom a JSON Web Token stands for, if it is one."""
    if not (found := _JWT.fullmatch(token)):
        return None
    try:
        claims = json.loads(base64.urlsafe_b64decode(found[1] + "=="))
        return [claims.get(name) for name in _SUBJECT_CLAIMS] if claims.get("sub") else None
    except (ValueError, AttributeError):
        return None


def _serial_of(source: object) -> object:
    """A number for an object. Unlike its `id`, no later object gets the same."""
    address = id(source)
    if address not in _serials:
        try:
            weakref.finalize(source, _serials.pop, address, None)
        except TypeError:  # it takes no weak reference
            return type(source).__name__, address
        _serials.setdefault(address, next(_next_serial))
    return _serials[address]
