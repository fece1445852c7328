"""The API that runs inside the agent's process: start-up, `capture()` and the other marks."""
