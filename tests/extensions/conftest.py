from support.agents import agent, start
from support.command import project, server

__all__ = ["agent", "project", "server", "start"]
