"""Finds extensions and imports their code."""
