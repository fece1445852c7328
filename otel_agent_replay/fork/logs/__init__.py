"""`fork` for session logs, which have a conversation but no code to drive."""
