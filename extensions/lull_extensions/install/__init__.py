"""What `lull ext` does: installs, removes, checks and scaffolds extensions."""
