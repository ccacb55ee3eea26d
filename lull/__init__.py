"""Lull."""
