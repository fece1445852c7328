"""The `verify` command's logic: it checks today's code against a recorded run, and gives a verdict."""
