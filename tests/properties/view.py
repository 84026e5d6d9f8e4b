"""A request as the model reads it. Of the library, only the wording of its envelopes is used here."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from warmprompt import Wording

WORDING = Wording()
MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint")
#: Thinking is bound to these before any request has shown the order of their keys.
_FROM_THE_SERVER = ("compaction", "server_result")


class Item(NamedTuple):
    """One part of a message, or one tool, without its marker."""

    role: str  # tools, changes (of tools), head, user, assistant or system; tool results have the role user
    kind: str  # text, thinking, call, result, server_call, server_result, compaction, tool, fields or other
    body: str
    ref: str = ""  # a call's id, a signature or a tool's name


class Mark(NamedTuple):
    ttl: str
    on: Item
    at: int


@dataclass
class View:
    items: list[Item] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    automatic: str | None = None  # the lifetime of a top-level marker
    allowed: set[str] | None = None  # the tools that may be called, if not all

    def add(self, role, kind, part, ref=""):
        if kind == "text" and isinstance(part, str):
            body, markers = part, []
        else:
            bare = _bare(part, markers := [])
            if isinstance(bare, dict):  # the order of a block's own keys is no part of a prompt
                bare = dict(sorted(bare.items()))
            body = bare["text"] if kind == "text" else json.dumps(bare, sort_keys=kind in _FROM_THE_SERVER)
        self.items.append(Item(role, kind, body, ref))
        for ttl in markers:
            self.mark(ttl)

    def mark(self, ttl):
        self.marks.append(Mark(ttl, self.items[-1], len(self.items) - 1))

    def usable_tools(self):
        """A compaction hides the changes before it."""
        declared = {tool.ref: tool for tool in self.having("tools")}
        known, gone = dict(declared), set()
        for item in self.items:
            if item.kind == "compaction":
                known, gone = dict(declared), set()
            elif item.role == "changes" and item.kind == "tool":
                known[item.ref] = item._replace(role="tools")
            elif item.role == "changes":
                assert item.ref in known, "a change names an undeclared tool"
                gone = gone | {item.ref} if item.kind == "tool_removal" else gone - {item.ref}
        assert (self.allowed or set()) <= known.keys(), "an allow-list names an undeclared tool"
        return [known[name] for name in sorted((self.allowed or known.keys()) - gone)]

    def having(self, *roles):
        return [item for item in self.items if item.role in roles]

    @property
    def messages(self):
        return self.having("user", "assistant", "system")


def _bare(value, markers):
    if isinstance(value, list):
        return [_bare(each, markers) for each in value]
    if not isinstance(value, dict):
        return value
    bare = {key: _bare(each, markers) for key, each in value.items() if key not in MARKER_KEYS}
    defaults = zip(MARKER_KEYS, ("5m", "30m"), strict=True)
    markers += [value[key].get("ttl", default) for key, default in defaults if key in value]
    return bare


class Envelope(NamedTuple):
    kind: str  # the name of its template
    name: str
    text: str
    trusted: bool


def _pattern(template):
    closing = re.escape(re.findall(r"</[\w-]+>", template)[-1])
    groups = {"name": '[^"\n]*', "trust": f"(?:{re.escape(WORDING.untrusted)})?", "text": f"(?:(?!{closing}).)*?"}
    pattern = re.escape(template)
    for name, group in groups.items():
        slot = re.escape(f"{{{name}}}")
        pattern = pattern.replace(slot, f"(?P<{name}>{group})", 1).replace(slot, f"(?P={name})")
    return re.compile(pattern, re.DOTALL)


_KINDS = ("section", "added", "replaced", "edited", "withdrawn", "latest")
#: The wordiest first, since a bare template also matches the others.
_PATTERNS = {
    kind: _pattern(getattr(WORDING, kind)) for kind in sorted(_KINDS, key=lambda kind: -len(getattr(WORDING, kind)))
}


@cache
def pieces(text):
    """The envelopes in a text, and the plain text between them."""
    found = [(match, kind) for kind, pattern in _PATTERNS.items() if (match := pattern.search(text))]
    if not found:
        for role in ("user", "system"):
            text = text.replace(WORDING.explanation(role), "")
        return (text.strip(),) if text.strip() else ()
    match, kind = min(found, key=lambda pair: pair[0].start())
    inner = match.groupdict().get("text", "").replace("&lt;", "<")
    envelope = Envelope(kind, match["name"], inner, not match["trust"])
    return (*pieces(text[: match.start()]), envelope, *pieces(text[match.end() :]))


def split(items):
    """Items with each envelope as one of its own, of the kind `envelope`, however the texts were joined."""
    return [
        item._replace(kind="envelope" if isinstance(piece, Envelope) else item.kind, body=piece)
        for item in items
        for piece in (pieces(item.body) if item.kind == "text" and item.role != "assistant" else [item.body])
    ]
