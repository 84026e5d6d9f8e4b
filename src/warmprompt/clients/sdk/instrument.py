"""`instrument`: the hook for every client of the process, put into the classes of httpx, httpx2 and botocore."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from ...errors import PromptError
from ...events import logger
from ...plain import Json
from ...sync import run_now
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import is_handled
from ..adapters.naming import Naming
from . import bedrock
from .httpx_call import HttpxCall, model_call_for

Method = Callable[..., Any]


class _Patch(NamedTuple):
    original: Method
    replacement: Method


_LOCK = threading.Lock()
_BINDINGS: list[Binding] = []  #: The last one is in force.
_PATCHES: dict[tuple[type, str], _Patch] = {}


def instrument(conversation: Naming = None, **options: Any) -> Callable[[], None]:
    """Lay out the model calls of every client in this process, and return a function that undoes that.

    It takes the options of `wrap`, and covers the clients that send through httpx, httpx2 or boto3, whether they exist
    already or not. A wrapped client keeps its own options. If it is called again, the newest options are in force.
    """
    binding = Binding.of(conversation, **options)
    binding.sessions(Caller("anthropic", host="", is_async=True, identity=None))  # checks the options
    with _LOCK:
        for kind, name, replacing in _entries():
            if (kind, name) not in _PATCHES:
                original = getattr(kind, name)
                _PATCHES[kind, name] = _Patch(original, wraps(original)(replacing(original)))
                setattr(kind, name, _PATCHES[kind, name].replacement)
        _BINDINGS.append(binding)
    return partial(_undo, binding)


def _undo(binding: Binding) -> None:
    with _LOCK:
        _BINDINGS[:] = [other for other in _BINDINGS if other is not binding]
        if _BINDINGS:
            return
        for (kind, name), patch in list(_PATCHES.items()):
            # Under another library's patch ours must stay. Without a binding it does nothing.
            if getattr(kind, name) is patch.replacement:
                setattr(kind, name, patch.original)
                del _PATCHES[kind, name]


def _entries() -> list[tuple[type, str, Callable[[Method], Method]]]:
    """Each method that requests pass in the packages that are installed, and what makes its replacement."""
    entries: list[tuple[type, str, Callable[[Method], Method]]] = []
    for package in map(import_module, filter(find_spec, ("httpx", "httpx2"))):
        entries += [(package.Client, "send", _sync_send), (package.AsyncClient, "send", _async_send)]
    if find_spec("botocore"):
        entries.append((import_module("botocore.client").BaseClient, bedrock.ENTRY, _botocore_call))
    return entries


def _in_force() -> Binding | None:
    newest = _BINDINGS[-1:]  # in one step, since another thread may undo it
    return newest[0] if newest and not is_handled() else None


def _can_serve_sync(binding: Binding) -> bool:
    try:
        binding.sessions(Caller("anthropic", host="", is_async=False, identity=None))
    except PromptError as error:
        logger.warning("A call goes out as written. %s", error)
        return False
    return True


def _sync_send(original: Method) -> Method:
    def send(client: Any, request: Any, **options: Any) -> Any:
        if (binding := _in_force()) and (found := model_call_for(request)) and _can_serve_sync(binding):
            call = HttpxCall(client=client, send=original, request=request, options=options, is_async=False)
            return run_now(call.run(binding, found))
        return original(client, request, **options)

    return send


def _async_send(original: Method) -> Method:
    async def send(client: Any, request: Any, **options: Any) -> Any:
        if (binding := _in_force()) and (found := model_call_for(request)):
            call = HttpxCall(client=client, send=original, request=request, options=options, is_async=True)
            return await call.run(binding, found)
        return await original(client, request, **options)

    return send


def _botocore_call(original: Method) -> Method:
    def call(client: Any, operation_name: str, api_params: Json) -> Any:
        is_converse = operation_name in bedrock.OPERATIONS and bedrock.is_bedrock(client)
        if is_converse and (binding := _in_force()) and _can_serve_sync(binding):
            send = partial(original, client)
            return run_now(bedrock.converse(binding, bedrock.caller_of(client), send, operation_name, api_params))
        return original(client, operation_name, api_params)

    return call
