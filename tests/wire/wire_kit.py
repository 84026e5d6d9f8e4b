"""A prompt with one changing section, and the SDKs' own request types as checks."""

from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace

from pydantic import TypeAdapter

from warmprompt import Prompt, Section

IDENTITY = "You keep the books of a small firm. " * 700


def start(api, *, strict=False, **options):
    """A conversation, whose `context.todo` is the changing section."""
    todo = Section("todo", lambda app: app.todo, scope="turn", delivery="append")
    sections = [Section("identity", IDENTITY, scope="global"), todo]
    return Prompt(sections, strict=strict).start(api=api, context=SimpleNamespace(todo="first"), **options)


def prepare(chat, request, todo=None):
    chat.context.todo = todo or chat.context.todo
    before = repr(request)
    prepared = chat.prepare(request, now=0)
    assert repr(request) == before
    return prepared


def count_key(value, key):
    if isinstance(value, dict):
        return (key in value) + count_key(list(value.values()), key)
    return sum(count_key(item, key) for item in value) if isinstance(value, list) else 0


def assert_fits(typed_dict, request):
    """Validation drops the keys that a type does not know, so a request that fits comes back equal."""
    assert _drained(_adapter(typed_dict).validate_python(request)) == request


_adapter = cache(TypeAdapter)


def _drained(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: _drained(item) for key, item in value.items()}
    return [*map(_drained, value)] if isinstance(value, list | Iterator) else value
