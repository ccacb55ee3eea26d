"""Sessions that outlive their terminal.

The runtime and the app stay in one process for good. The process that the shell waits for only lends it the terminal:
the `launcher` that started the session, or a later `client`. `detacher` is the session's side of that.
"""
