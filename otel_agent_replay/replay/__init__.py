"""Replays a run: answers the agent's effects from its recording, and blocks all other side effects.

`session.ReplayProcess` sets up one process, and has a `replayer.Replayer` for each run in it. Under
`verify` and `fork`, `continuation.ContinuationPolicy` decides what happens where the recording ends.
"""
