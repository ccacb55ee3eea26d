"""The slash commands that need a screen. `registry` lists them all."""
