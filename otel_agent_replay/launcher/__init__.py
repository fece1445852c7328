"""`run`: starts the agent as a child process, with the hooks in place."""
