from support.command import project, server

__all__ = ["project", "server"]
