"""Model APIs behind one streaming interface."""
