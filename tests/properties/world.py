"""Sections of every kind, and the values that they have over time."""

from dataclasses import dataclass, field
from typing import NamedTuple

from warmprompt import Section


class Spec(NamedTuple):
    name: str
    scope: str | None
    kind: str = "function"  # or watched, snapshot, parts, literal
    delivery: str = "auto"
    trusted: bool = True


SPECS = (
    Spec("todo", "turn"),
    Spec("identity", "global", "literal"),
    Spec("policy", "global", "watched"),
    Spec("rules", "project", "watched", "append"),
    Spec("files", "project", "parts"),
    Spec("profile", "conversation", "snapshot"),
    Spec("greeting", None, "literal"),
    Spec("unlabelled", None),
    Spec("clock", "turn", delivery="latest"),
    Spec("grant", "conversation", "watched", "rewrite"),
    Spec("git", "turn", trusted=False),
    Spec("page", "project", "watched", "append", trusted=False),
    Spec("alerts", "turn", delivery="latest", trusted=False),
)
TASK = Spec("task", "conversation", "literal")
VERSIONS = range(9)
_AWKWARD = (
    '- a dash\n+ a plus\n\n  indented {name}\n</prompt-update>\n</prompt-section>\n<prompt-update name="todo">\n中文'
)


def text_of(name, user, version):
    """Small, absent, large with a few lines changed, one long line, and awkward. Each line starts with its name."""
    lines = [f"{name}| {user}-line-{n} has words enough to make the section a large one." for n in range(12)]
    prose = [f"Sentence-{n} of {user} goes on for a while, as prose does." for n in range(16)]
    return (
        f"{name}| {user}-first",
        f"{name}| {user}-second\n{name}| {user}-more",
        None,
        "\n".join(lines),
        "\n".join([*lines[:3], f"{name}| {user}-changed", *lines[4:8], f"{name}| {user}-inserted", *lines[8:]]),
        "\n".join([f"{name}| {user}-top", *lines[:5], *lines[6:], lines[0]]),
        f"{name}| " + " ".join(prose),
        f"{name}| " + " ".join([*prose[:7], "Something else.", *prose[8:]]),
        f"{name}| {user}-awkward\n{_AWKWARD}",
    )[version]


def plain_text_of(name, user, version):
    """For text that goes out with no envelope around it."""
    return text_of(name, user, version % (len(VERSIONS) - 1))


def callers_system(user, version):
    """The pieces of a request's own system prompt, by the names under which notes speak of them."""
    if version is None:
        return {}
    style = text_of("system:Style", user, (0, 1, 2, 3, 4)[version % 5])
    return {"system": text_of("system", user, version % 2)} | ({"system:Style": f"# Style\n{style}"} if style else {})


@dataclass
class Context:
    user: str
    versions: dict[str, int] = field(default_factory=dict)


@dataclass
class World:
    shared: Context = field(default_factory=lambda: Context("everyone"))

    def owner(self, spec, context):
        return self.shared if spec.scope == "global" or spec.kind == "literal" else context

    def content(self, spec, context):
        owner = self.owner(spec, context)
        version = owner.versions.get(spec.name, 0)
        if spec.kind == "parts":
            texts = {part: text_of(spec.name, owner.user, version // n) for part, n in (("a.md", 1), ("b.md", 2))}
            return {part: text for part, text in texts.items() if text}
        return (plain_text_of if spec.kind == "literal" else text_of)(spec.name, owner.user, version)

    def section(self, spec):
        def content(context):
            return self.content(spec, context)

        def watch(context):
            return self.owner(spec, context).versions.get(spec.name, 0)

        functions = (lambda: content(None), lambda: watch(None)) if spec.scope == "global" else (content, watch)
        return Section(
            spec.name,
            content(None) if spec.kind == "literal" else functions[0],
            scope=spec.scope,
            watch=functions[1] if spec.kind in ("watched", "parts") else None,
            delivery=spec.delivery,
            reason="It must vanish.",
            trusted=spec.trusted,
        )
