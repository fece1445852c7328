"""`fork`: goes on from one step of a run or a session log, with a change."""
