"""JSON values out of a log's bytes, one record at a time, within limits of size and nesting.

Each reader yields (line, value). Where there is no value, it yields (line, BadRecord).
"""

import gc
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import ijson  # type: ignore[import-untyped]
import yaml

MAX_RECORD_BYTES = 64 * 2**20
MAX_DEPTH = 128
MAX_ALIASED_VALUES = 1_000_000

Records = Iterator[tuple[int, Any]]

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TOO_LARGE = f"larger than {MAX_RECORD_BYTES // 2**20} MB"
_REST_UNREAD = "; nothing after it was read"
_CASSETTE_KEYS = ("interactions", "http_interactions")
_RECORD_LISTS: list[list[str]] = [[], ["log", "entries"], *([key] for key in _CASSETTE_KEYS)]


class BadRecord(Exception):
    """Why one record cannot be used."""


def parse_json(data: bytes | str) -> Any:
    try:
        value = json.loads(data)
    except RecursionError:
        raise BadRecord(_TOO_DEEP) from None
    except UnicodeDecodeError:
        raise BadRecord("not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise BadRecord(f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})") from None
    except ValueError:
        raise BadRecord("not valid JSON (a number has too many digits)") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # The members of every list and dict of a level, at C speed: a walk in Python costs more than the parsing.
        if not (level := gc.get_referents(*level)):
            return value
    raise BadRecord(_TOO_DEEP)


def json_lines(stream: IO[bytes]) -> Records:
    number = 0
    while line := stream.readline(MAX_RECORD_BYTES + 1):
        number += 1
        if len(line) > MAX_RECORD_BYTES:
            while line and not line.endswith(b"\n"):
                line = stream.readline(2**20)
            yield number, BadRecord(_TOO_LARGE)
        elif not line.isspace():
            try:
                value = parse_json(line)
            except BadRecord as fault:
                value = fault if line.endswith(b"\n") else BadRecord(f"the last line is cut off or {fault}")
                if b"\r" in line.strip():
                    value = BadRecord(f"{fault}; end each line with LF or CRLF, not with CR alone")
            yield number, value


def json_document(stream: IO[bytes]) -> Records:
    """The members of an array, a HAR file or a JSON cassette; or indented objects, one after another."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    builder = _Builder()
    line, size = 1, 0
    try:
        # The parser reports no positions, so it is fed by the line.
        while chunk := stream.readline(2**20):
            size += len(chunk)
            if size > MAX_RECORD_BYTES:
                raise BadRecord(_TOO_LARGE)
            try:
                parser.send(chunk)
            finally:  # records that ended before a fault on the same line still count
                for record in builder.feed(events, line):
                    size = 0
                    yield record
                events.clear()
            line += chunk.endswith(b"\n")
    except BadRecord as fault:
        yield line, BadRecord(f"{fault}{_REST_UNREAD}")
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        detail = error.args[0].decode("ascii", "replace") if isinstance(error.args[0], bytes) else str(error)
        yield line, BadRecord(f"not valid JSON ({detail.splitlines()[0].rstrip('.')}){_REST_UNREAD}")
    else:
        if builder.open:
            yield min(line, builder.start), BadRecord("the file is cut off")


class _Builder:
    """Builds values from parser events, and hands over each record instead of keeping it in its list."""

    def __init__(self) -> None:
        self.open: list[Any] = []
        self.keys: list[str] = []
        self.records: list[Any] | None = None
        self.start = 1

    def feed(self, events: list[tuple[str, Any]], line: int) -> Records:
        for event, value in events:
            if event == "map_key":
                self.keys[-1] = value
                continue
            if event in ("end_map", "end_array"):
                self.keys.pop()
                value = self.open.pop()
            else:
                if not self.open:
                    self.records = None
                if not self.open or self.open[-1] is self.records:
                    self.start = line
                if event in ("start_map", "start_array"):
                    self._begin({} if event == "start_map" else [])
                    continue
                if isinstance(value, Decimal):
                    value = float(value)
            if not self.open:
                if self.records is None:
                    yield self.start, value
            elif self.open[-1] is self.records:
                yield self.start, value
            elif isinstance(self.open[-1], list):
                self.open[-1].append(value)
            else:
                self.open[-1][self.keys[-1]] = value

    def _begin(self, container: Any) -> None:
        if len(self.open) >= MAX_DEPTH:
            raise BadRecord(_TOO_DEEP)
        if isinstance(container, list) and self.keys in _RECORD_LISTS:
            self.records = container
        self.open.append(container)
        self.keys.append("")


def yaml_cassette(stream: IO[bytes]) -> Records:
    loader = _CassetteLoader(stream)
    try:
        yield from loader.interactions()
    except BadRecord as fault:
        yield loader.line, BadRecord(f"{fault}{_REST_UNREAD}")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "unreadable")
        yield mark.line + 1 if mark else loader.line, BadRecord(f"not valid YAML ({problem}){_REST_UNREAD}")


class _CassetteLoader(yaml.composer.Composer, yaml.constructor.SafeConstructor, yaml.resolver.Resolver):
    """PyYAML's safe loader, taken apart so that it builds one interaction at a time and counts what aliases add."""

    def __init__(self, stream: IO[bytes]) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.constructor.SafeConstructor.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(stream)
        self.check_event, self.peek_event, self.get_event = parser.check_event, parser.peek_event, parser.get_event
        self.line = 1
        self.depth = self.size = self.values = self.aliased = 0
        self.anchored: dict[str, tuple[int, int]] = {}

    def interactions(self) -> Records:
        while self.check_event():
            if not isinstance(self.get_event(), yaml.MappingStartEvent):
                continue
            while not self.check_event(yaml.MappingEndEvent):
                if self._next().value in _CASSETTE_KEYS and self.check_event(yaml.SequenceStartEvent):
                    self.get_event()
                    while not self.check_event(yaml.SequenceEndEvent):
                        value = self._value(self._next())
                        yield self.line, value
                    self.get_event()
                else:
                    self._next()

    def _next(self) -> Any:
        self.line = self.peek_event().start_mark.line + 1
        self.size = self.values = self.aliased = 0
        return self.compose_node(None, 0)

    def _value(self, node: yaml.Node) -> Any:
        try:
            return self.construct_document(node)
        except RecursionError:
            raise BadRecord(_TOO_DEEP) from None
        except (ValueError, LookupError):
            raise BadRecord("not valid YAML (a value does not fit its type)") from None

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        size, values = self.size, self.values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchored:
                raise BadRecord("a YAML alias is undefined or contains itself")
            more_size, more_values = self.anchored[event.anchor]
            self.aliased += more_values
        else:
            more_size, more_values = len(getattr(event, "value", "")) + 1, 1
        self.size += more_size
        self.values += more_values
        if self.aliased > MAX_ALIASED_VALUES:
            raise BadRecord(f"YAML aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        if self.size > MAX_RECORD_BYTES:
            raise BadRecord(_TOO_LARGE)
        if self.depth >= MAX_DEPTH:
            raise BadRecord(_TOO_DEEP)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        if event.anchor:
            self.anchored[event.anchor] = (self.size - size, self.values - values)
        return node

    def untagged(self, node: yaml.Node) -> Any:
        """Recorders tag values with their own classes; only the data matters."""
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_CassetteLoader.yaml_constructors = {
    **yaml.SafeLoader.yaml_constructors,
    None: _CassetteLoader.untagged,
    "tag:yaml.org,2002:timestamp": _CassetteLoader.untagged,  # JSON has no dates
    "!binary": _CassetteLoader.construct_yaml_binary,  # Ruby's spelling
}
