"""Administration of a store: alerts, retention, the audit log, tokens, copies and compaction."""
