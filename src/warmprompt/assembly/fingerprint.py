"""What a section's function is made of, as text that is the same in every process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import CellType, CodeType, FunctionType

_HELPERS_DEEP = 3


def code_of(function: object, depth: int = _HELPERS_DEEP) -> str:
    """A function's code, the texts that it names and its module's helpers, so that changed code loses its snapshot."""
    if isinstance(function, partial):
        return code_of(function.func, depth) + _texts([*function.args, *function.keywords.values()])
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        return type(function).__qualname__
    module = getattr(function, "__globals__", {})
    cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if _is_filled(cell)]
    named = [*map(module.get, code.co_names), *cells, *(getattr(function, "__defaults__", None) or ())]
    helpers = [each for each in named if depth and isinstance(each, FunctionType) and each.__globals__ is module]
    numbers = [repr(each) for each in code.co_consts if isinstance(each, int | float)]
    texts = _texts([*code.co_names, *code.co_consts, *numbers, *named])
    return code.co_code.hex() + texts + "".join(code_of(helper, depth - 1) for helper in helpers)


def _is_filled(cell: CellType) -> bool:
    return not repr(cell).endswith(": empty>")


def _texts(values: Sequence[object]) -> str:
    return "\0".join(value for value in values if isinstance(value, str))
