"""The `fix` command: asks a model or a coding agent for patches until one passes `verify`."""
