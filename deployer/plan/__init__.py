"""Reading a plan: its schema, variables and templates."""
