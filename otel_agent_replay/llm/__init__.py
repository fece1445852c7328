"""Calls a model of the user's choice, for the commands that need one."""
