"""Stage 2: find the earlier requests that this one continues. Start at `find.match_history`.

The caller's history holds no notes, so they are put back from a *branch*: a head and the requests sent under it.
`continuation` measures the history against each branch, and `choice` picks one. `on_server` does both where the
request names its history by a server's id.
"""
