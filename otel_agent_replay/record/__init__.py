"""The recorder: a session that lets effects happen, and writes them to the spool as spans."""
