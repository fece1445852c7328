"""What `agent-replay demo` runs: a small buggy agent, and a scripted stand-in for its model."""
