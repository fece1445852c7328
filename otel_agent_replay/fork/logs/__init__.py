"""`fork` for session logs, which hold a conversation but no code to replay."""
