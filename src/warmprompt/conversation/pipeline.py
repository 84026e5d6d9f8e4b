"""What happens to a request, from top to bottom. Each stage takes the results before it, and returns a frozen one.

`Conversation.prepare` and `clients.call.begin` come here through `LiveState.lay_out`. Nothing is remembered until they
pass the result to `LiveState.commit`: what `observe` learns goes into a copy of the prompt's habit.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..assembly.evaluation import Evaluation
from .setup import Setup
from .stages.edit import edit_history
from .stages.evaluate import evaluate
from .stages.finish import Prepared, finish
from .stages.mark import place_markers
from .stages.match.find import match_history
from .stages.observe import observe
from .stages.parse import parse
from .stages.predict import predict
from .stages.render import render
from .stages.update.new_head import plan_new_head
from .stages.update.note import plan_update
from .stages.update.reasons import reason_to_start_anew
from .stages.update.result import Rebuild
from .state.state import State, WorkCache


async def lay_out(
    body: Mapping[str, Any],
    setup: Setup,
    state: State,
    work: WorkCache,
    *,
    now: float,
    can_wait: bool,
    head_only: bool = False,
) -> Prepared:
    """Work out the request to send. Neither `body` nor `state` is changed."""
    evaluation = Evaluation(setup.definition, setup.context, state.touched, state.epochs, can_wait=can_wait)

    request = parse(body, setup, state, work, now=now, head_only=head_only)
    match = match_history(request, setup, state)
    rebuild = reason_to_start_anew(request, match, setup, state)
    values = await evaluate(request, match, setup, state, evaluation, refresh=bool(rebuild and rebuild.refreshes))
    observed = observe(request, match, values, setup, state)
    plan = rebuild or plan_update(request, match, values, observed, setup)
    if isinstance(plan, Rebuild):
        if rebuild is None:  # it is the values that call for a new head, which then gets fresh snapshots
            values = await evaluate(request, match, setup, state, evaluation, refresh=True)
        update = plan_new_head(request, match, values, observed, setup, plan)
    else:
        update = plan
    evaluation.warn_of_drift()
    history = edit_history(request, match, observed, update, setup=setup, state=state, work=work)
    rendered = render(request, update, history, work)
    markers = place_markers(request, match, observed, update, history, rendered=rendered, setup=setup, state=state)
    prediction = predict(request, match, observed, history, rendered, markers=markers, state=state)
    return finish(
        request,
        match,
        values,
        observed,
        update,
        history=history,
        rendered=rendered,
        markers=markers,
        prediction=prediction,
        section_events=evaluation.events,
        state=state,
    )
