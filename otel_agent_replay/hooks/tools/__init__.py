"""Records plain functions as tools: finds them, hooks their code, and captures what each call changes."""
