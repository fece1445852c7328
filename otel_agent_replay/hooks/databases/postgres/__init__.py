"""What the hooks of Postgres's three drivers share.

A driver's hook tells a `Link` which statement it is about to send, and what came back. In a replay the real
driver is connected to a `StandIn`, to which the link hands each recorded result just before it is asked for.
"""
