"""The `lull` command."""
