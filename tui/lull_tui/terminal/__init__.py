"""The real terminal: its modes, its input and its clipboard."""
