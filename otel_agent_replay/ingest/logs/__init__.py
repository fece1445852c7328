"""Reads the session logs of coding agents, and plain lists of messages. `formats` lists the readers."""
