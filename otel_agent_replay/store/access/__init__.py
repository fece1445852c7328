"""Access tokens and dashboard sign-ins."""
