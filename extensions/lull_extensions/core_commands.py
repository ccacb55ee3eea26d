"""Until the terminal app has its own."""

STOPPED = "An extension stopped that."
