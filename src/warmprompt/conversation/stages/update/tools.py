"""Which tools a request declares, and in which order."""

from __future__ import annotations

from itertools import takewhile
from operator import attrgetter

from ....events import Event
from ....wire.history_modes import InThread
from ...content.tools import ToolPlan, canonical, described_change, plan_tools
from ...setup import Setup
from ..match.result import Match
from ..observe import Observation
from ..parse import ParsedRequest


def ordered_tools(request: ParsedRequest, match: Match, observed: Observation, setup: Setup) -> tuple[str, ...]:
    """Tools keep the caller's order, unless there are sections, or that order has been seen to vary."""
    toolset = request.toolset
    if match.branch and (match.branch.tools == toolset.texts or sorted(match.branch.tools) == sorted(toolset.texts)):
        return match.branch.tools
    if setup.identity == "none" and request.profile.binds_thinking:
        return toolset.texts
    if observed.habit.sorts_tools:
        return tuple(map(canonical, toolset.by_name))
    return toolset.by_name if setup.definition.sections else toolset.texts


def tools_under_old_head(
    request: ParsedRequest, match: Match, observed: Observation, setup: Setup
) -> tuple[ToolPlan, list[Event]]:
    """The tools under the old head, and an event if they take the place of that head's."""
    current = ordered_tools(request, match, observed, setup)
    if match.branch is None:
        return ToolPlan(current), []
    declared = match.branch.tools
    if isinstance(request.mode, InThread):
        return ToolPlan(declared), []
    if current == declared and not any(map(attrgetter("tools"), match.sent)):
        return ToolPlan(current), []
    # A change counts only if the server surely got it, and no compaction has hidden it since.
    in_view = list(takewhile(lambda each: not each.hides_earlier, reversed(match.sent)))[::-1]
    earlier = [each.tools for each in in_view if each.tools and each not in match.unsure]
    known = [*declared, *(text for change in earlier for text in change.added)]
    spelled = {canonical(text): text for text in known}
    current = tuple(spelled.get(canonical(text), text) for text in current)
    can_say = request.takes_note and not any(each.tools for each in match.unsure)
    plan = plan_tools(request.wire, request.body, current, declared, earlier, request.profile, can_say=can_say)
    if not match.is_continued and (plan.change or plan.allowed):  # the old list may be another user's
        plan = ToolPlan(current, replaces_head=True)
    if plan.replaces_head and (difference := described_change(request.wire, declared, current)):
        return plan, [Event("tools", f"The tool list was replaced: {difference}.")]
    return plan, []
