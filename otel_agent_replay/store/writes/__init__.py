"""The write path: from the inbox, or from spans in memory, to a committed segment."""
