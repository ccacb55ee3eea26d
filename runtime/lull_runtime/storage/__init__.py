"""Session files: reading and appending to them, and what is computed from their entries.

The `log` is the only truth. The `inbox`, the model's `history` and the `totals` are folded from it: each is built by
taking in the entries one by one, and is never stored by itself.
"""
