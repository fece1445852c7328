"""Administration of a store: alerts, retention, the audit log, tokens, copies and compaction.

Retention and the audit log also work through a collector, and `backend.AdminBackend` is their interface.
The rest acts only on the local store.
"""
