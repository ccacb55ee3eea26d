"""Finds extensions, imports them, and loads and unloads them."""
