"""The YAML block that opens a rule, a skill or an output style."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import yaml

MAX_LENGTH = 64 * 1024
_ADVICE = "; quote values that start with * or !, or hold a colon"
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$\n?", re.MULTILINE)
_FIRST_KEY = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*[{\"']*[\w-]+[\"']?[ \t]*[:：]")
_PLAIN_FIELD = re.compile(r"^([\w-]+):[ \t]+(.+)", re.MULTILINE)


@dataclass(frozen=True)
class Field:
    """A key's line and its text: one item for a scalar, several for a list, None for anything deeper."""

    line: int
    items: tuple[str, ...] | None


class Fault(NamedTuple):
    message: str
    line: int


@dataclass(frozen=True)
class Frontmatter:
    """A file split into its body and its fields, whose keys are in lower case.

    With a `fault`, the fields are only what could be read line by line.
    """

    body: str
    body_line: int = 1
    fields: dict[str, Field] = field(default_factory=dict)
    fault: Fault | None = None

    def text(self, key: str) -> str:
        """Return a field's value on one line, or "" if it has none."""
        found = self.fields.get(key)
        if not found or not found.items:
            return ""
        words = " ".join(found.items).split()
        return " ".join(words)


def split_frontmatter(text: str) -> Frontmatter:
    opening = _OPENING.match(text)
    if not opening:
        return Frontmatter(text)
    starts_with_key = _FIRST_KEY.match(text, opening.end())
    is_empty = _CLOSING.match(text, opening.end())
    if not starts_with_key and not is_empty:  # prose between two horizontal rules
        return Frontmatter(text)
    first_line = opening.group().count("\n") + 1
    closing = _CLOSING.search(text, opening.end(), opening.end() + MAX_LENGTH)
    if not closing:
        return Frontmatter(text, fault=Fault("frontmatter has no closing --- line within 64 KiB", first_line - 1))
    body = text[closing.end() :]
    source = text[opening.end() : closing.start()]
    source = source.replace("\xa0", " ")  # pasted from a web page; YAML would take it for part of a glob
    body_line = text.count("\n", 0, closing.end()) + 1
    try:
        return Frontmatter(body, body_line, _fields(source, first_line))
    except (yaml.YAMLError, RecursionError) as error:
        cause, offset = _cause(error, source)
        last_line = body_line - 2
        fault = Fault(f"frontmatter is not valid YAML ({cause}){_ADVICE}", min(first_line + offset, last_line))
        plain = {key.lower(): Field(first_line, (value,)) for key, value in _PLAIN_FIELD.findall(source)}
        return Frontmatter(body, body_line, plain, fault)


def _cause(error: Exception, source: str) -> tuple[str, int]:
    """Say what is wrong with the YAML, and how many lines below its start."""
    if isinstance(error, yaml.reader.ReaderError):
        return "it holds a control character", source.count("\n", 0, error.position)
    if isinstance(error, yaml.MarkedYAMLError) and error.problem and error.problem_mark:
        return error.problem, error.problem_mark.line
    return "it is not a flat list of `key: value` lines", 0


def _fields(source: str, first_line: int) -> dict[str, Field]:
    # Composing keeps line numbers, builds no objects and leaves `name: no` as text.
    document = yaml.compose(source, yaml.SafeLoader)
    if document is None:
        return {}
    if not isinstance(document, yaml.MappingNode):
        raise yaml.YAMLError
    fields: dict[str, Field] = {}
    for key, value in document.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.YAMLError
        name = key.value.lower()
        if name in fields:
            raise yaml.MarkedYAMLError(problem=f"{name} is given twice", problem_mark=key.start_mark)
        fields[name] = Field(first_line + key.start_mark.line, _items(value))
    return fields


def _items(value: yaml.Node) -> tuple[str, ...] | None:
    nodes = value.value if isinstance(value, yaml.SequenceNode) else [value]
    for node in nodes:
        if node.tag.startswith("!"):  # an unquoted !glob would vanish
            raise yaml.MarkedYAMLError(problem=f"{node.tag} is read as a tag", problem_mark=node.start_mark)
    if not all(isinstance(node, yaml.ScalarNode) for node in nodes):
        return None
    return tuple(node.value for node in nodes if not node.tag.endswith(":null"))
