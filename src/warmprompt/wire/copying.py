"""A caller's data as plain data of our own, and the errors for data that has not its API's shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..errors import RequestError
from ..plain import Json
from .base import MARKERS, Wire

T = TypeVar("T")
MAX_NESTING = 128
_MOST_KEY_ORDERS = 4096
_SCALARS = (str, int, float, bool, type(None), bytes)


KeyOrder = tuple[Any, ...]
KeyOrders = dict[frozenset[Any], KeyOrder]


class Copier:
    """Makes plain copies. Given `orders`, it writes each set of keys in the order in which it first saw them."""

    def __init__(self, wire: Wire, orders: KeyOrders | None = None) -> None:
        self._wire, self.orders = wire, orders
        self.converted = False  #: Something was no plain data, so the copy does not equal its original.
        self.has_numbers = False  #: Python takes 0, 0.0 and False for equal, so equality does not prove a copy right.
        self.other_orders: list[KeyOrder] = []  #: Those that the original had, where the copy has another.

    def copy(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if depth > MAX_NESTING:
            raise RequestError(f"it is nested more than {MAX_NESTING} levels deep")
        if kind is dict:
            order = value
            if self.orders is not None and len(value) > 1:
                order = self.orders.get(keys := frozenset(value)) or self._first_order(keys, value)
                if order != tuple(value):
                    self.other_orders.append(tuple(value))
            made = {}
            for key in order:  # before Python 3.12, a comprehension costs a call
                item = value[key]
                made[key] = item if type(item) is str else self.copy(item, depth + 1)
            return made
        if kind is list:
            return [self.copy(item, depth + 1) for item in value]
        if isinstance(value, _SCALARS) or hasattr(value, "read"):  # the SDKs read files themselves
            self.has_numbers |= isinstance(value, int | float)
            return value
        if hasattr(value, "model_dump"):
            value = self._wire.dump(value)
        elif isinstance(value, Iterable):
            value = dict(value) if isinstance(value, Mapping) else list(value)
        else:
            return value
        self.converted = True
        return self.copy(value, depth + 1)

    def _first_order(self, keys: frozenset[Any], value: Json) -> tuple[Any, ...]:
        order = tuple(value)
        if self.orders is not None and len(self.orders) < _MOST_KEY_ORDERS:
            # A part is the same with and without a marker.
            bare = tuple(key for key in order if key not in MARKERS)
            if (known := self.orders.setdefault(frozenset(bare), bare)) != bare:
                order = (*known, *(key for key in order if key in MARKERS))
            self.orders[keys] = order
        return order


def by_keys(orders: Sequence[KeyOrder]) -> KeyOrders:
    """Return each order under its set of keys, with a marker and without. Of two for one set, the first holds."""
    bare = [tuple(key for key in order if key not in MARKERS) for order in orders]
    marked = [(*order, marker) for order in bare for marker in MARKERS]
    return {frozenset(order): order for order in reversed([*orders, *bare, *marked])}


def checked(what: str, read: Callable[[], T]) -> T:
    """Read part of a request, and name it if it has not the shape that its API demands."""
    try:
        return read()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise malformed(what, error) from error


def malformed(what: str, error: Exception) -> RequestError:
    if isinstance(error, KeyError):
        return RequestError(f"{what} is malformed: it, or a part of it, has no {error}.")
    cause = error if isinstance(error, RequestError) else f"it has not the shape that this api demands ({error})"
    return RequestError(f"{what} is malformed: {str(cause).rstrip('.')}.")


def snapshot(value: Any) -> object:
    """Return a copy that equals `value` until that is edited in place, or a number in it changes its type."""
    if isinstance(value, Mapping):
        return {key: item if type(item) is str else snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(snapshot, value))
    if isinstance(value, int | float):
        return _Number(value)
    if hasattr(value, "model_dump"):
        return _Model(snapshot(vars(value)), snapshot(getattr(value, "__pydantic_extra__", None)))
    return value


@dataclass(eq=False, slots=True)
class _Number:
    value: float

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self.value) and other == self.value


@dataclass(eq=False, slots=True)
class _Model:
    fields: object
    extra: object

    def __eq__(self, other: object) -> bool:
        return self.fields == getattr(other, "__dict__", None) and self.extra == getattr(
            other, "__pydantic_extra__", None
        )
