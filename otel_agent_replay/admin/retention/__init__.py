"""Holds, deletion and expiry. `docs/retention.md` has the rules."""
