"""Hooks on the boundaries between an agent and the world: HTTP, tools, processes, files, the clock and so on.

A hook talks only to the current `session.Session`, and knows neither the recorder nor the replayer.
"""
