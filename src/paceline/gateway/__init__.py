"""The gateway: one queue, over HTTP, for every app that shares a quota.

A call passes `access` (who is asking), `routes` (where it goes) and `relay` (the wait, and the bytes both ways).
`tally` counts what happened, and `views` shows it. `server` joins them, as `config` says.
"""
