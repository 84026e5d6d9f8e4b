"""Ready-made sections, each with its scope, priority and trust declared. See docs/sections.md."""

from .sources.environment import date, environment, project_structure
from .sources.git import git, git_changes
from .sources.instructions import instruction_files
from .sources.live import (
    conversation_notes,
    critical_reminder,
    deny_rules,
    diagnostics,
    ide_selection,
    language,
    mcp_instructions,
    memory,
    open_files,
    permission_mode,
    recalled_memory,
    todo,
    token_budget,
)
from .sources.output_style import output_style
from .sources.priorities import PRIORITIES
from .sources.skills import skill_listings, skills
from .sources.standing import identity, style, system_rules, task_guidance, tool_guide, worker_rules

__all__ = [
    "PRIORITIES",
    "conversation_notes",
    "critical_reminder",
    "date",
    "deny_rules",
    "diagnostics",
    "environment",
    "git",
    "git_changes",
    "ide_selection",
    "identity",
    "instruction_files",
    "language",
    "mcp_instructions",
    "memory",
    "open_files",
    "output_style",
    "permission_mode",
    "project_structure",
    "recalled_memory",
    "skill_listings",
    "skills",
    "style",
    "system_rules",
    "task_guidance",
    "todo",
    "token_budget",
    "tool_guide",
    "worker_rules",
]
