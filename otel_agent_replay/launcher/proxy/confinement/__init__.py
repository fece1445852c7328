"""Keeps the replay of a proxied command, with every process that it starts, from touching the real world.

This is for Linux. It guards against an agent's ordinary side effects, and not against code that tries to
get out.
"""
