"""SQL and searches over the live segments."""
