from support.command import project, server  # noqa: F401
