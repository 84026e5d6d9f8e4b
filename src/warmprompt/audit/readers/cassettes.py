"""VCR cassettes in YAML, one interaction at a time, within limits of size and nesting."""

from typing import IO, Any

import yaml

from . import decoding
from .decoding import CASSETTE_KEYS, MAX_DEPTH, REST_UNREAD, TOO_DEEP, TOO_LARGE, BadRecord, Records

MAX_ALIASED_VALUES = 1_000_000


def yaml_cassette(stream: IO[bytes]) -> Records:
    """Yield a cassette's interactions."""
    loader = _CassetteLoader(stream)
    try:
        yield from loader.interactions()
    except BadRecord as fault:
        yield loader.line, BadRecord(f"{fault}{REST_UNREAD}")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "unreadable")
        yield mark.line + 1 if mark else loader.line, BadRecord(f"not valid YAML ({problem}){REST_UNREAD}")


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
                if self._next().value in CASSETTE_KEYS and self.check_event(yaml.SequenceStartEvent):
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
            raise BadRecord(TOO_DEEP) from None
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
        if self.size > decoding.MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE)
        if self.depth >= MAX_DEPTH:
            raise BadRecord(TOO_DEEP)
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
