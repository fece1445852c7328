"""The `fork` command's logic: it continues a run or a session log from one step, with a change."""
