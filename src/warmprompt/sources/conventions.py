"""The names of instruction files and skill folders, and the conventions that choose among them."""

from __future__ import annotations

from typing import Literal, get_args

from ..errors import PromptError

Convention = Literal["claude-md-or-agents-md", "claude-md-and-agents-md", "claude-md", "managed-only", "codex"]

CLAUDE_MD = "CLAUDE.md"
CLAUDE_LOCAL_MD = "CLAUDE.local.md"
AGENTS_MD = "AGENTS.md"
AGENTS_OVERRIDE_MD = "AGENTS.override.md"
SKILL_MD = "SKILL.md"

CLAUDE_RULES = ".claude/rules"
CLAUDE_SKILLS = ".claude/skills"
CODEX_SKILLS = (".agents/skills", ".codex/skills")

#: Files and folders of instructions that no convention reads. The load report lists them.
OTHER_TOOLS_RULES = (
    "AGENTS.local.md",
    "GEMINI.md",
    ".agents/rules",
    ".clinerules",
    ".cursor/rules",
    ".cursorrules",
    ".github/copilot-instructions.md",
    ".github/instructions",
    ".windsurf/rules",
    ".windsurfrules",
)
#: Names that are probably slips, in lower case, and the name that each stands for.
INTENDED_NAMES = {
    "claude.md": CLAUDE_MD,
    "claude.md.txt": CLAUDE_MD,
    "claude.local.md": CLAUDE_LOCAL_MD,
    "agent.md": AGENTS_MD,
    "agents.md": AGENTS_MD,
    "agents.md.txt": AGENTS_MD,
    "agents.override.md": AGENTS_OVERRIDE_MD,
}


def check_convention(convention: str) -> None:
    known = get_args(Convention)
    if convention not in known:
        raise PromptError(f"convention={convention!r} is unknown; use one of {', '.join(known)}.")
