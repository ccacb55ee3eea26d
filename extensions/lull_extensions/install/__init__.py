"""Installs and removes extensions and their dependencies. The `lull ext` command is its front end."""
