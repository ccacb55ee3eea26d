"""What the `lull` command does to its own process, whichever front end runs. An embedder's process is left alone."""
