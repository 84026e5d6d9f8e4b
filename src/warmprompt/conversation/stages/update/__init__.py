"""Stage 5: decide what the model is told: a note after the old head, or a new head.

`reasons.reason_to_start_anew` is asked first, before any section is computed. If it has none, `note.plan_update` plans
a note, or returns a `Rebuild` too. `new_head.plan_new_head` answers a `Rebuild`. Both plans ask `policy` which text is
latest-only, `tools` which tools to declare, and `placement` where text may stand.
"""
