"""The hooks that a problem gets where it has none of its own: those that make it a problem on a table."""
