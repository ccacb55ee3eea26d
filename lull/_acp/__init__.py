"""`lull --mode acp`: serves editors over the Agent Client Protocol."""
