"""The session runtime: driver, inbox, step loop, providers, tools and the session log."""
