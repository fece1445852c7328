"""Records and replays the client connections that no other hook knows, as turns.

A turn is what the agent sent, and all that it received before it sent again. `blocking` and `transports` find
the connections, and report what passes over each, above TLS, to a `Tap` in a recording or to a `Peer` in a
replay. A framer turns the bytes of a known protocol into messages, or into HTTP effects.
Code that connects `within(None)` is left alone.
"""
