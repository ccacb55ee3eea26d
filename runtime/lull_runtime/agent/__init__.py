"""The agent loop. `runtime` wires the parts together, `driver` decides what happens next, and `run` does one run."""
