"""`fix`: has a model or a coding agent propose patches, until one verifies."""
