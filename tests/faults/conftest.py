import pytest

from support.agents import agent, start  # noqa: F401
from support.command import LULL, project, server  # noqa: F401
from support.servers import say
from support.terminal import Terminal


@pytest.fixture
def app(server, project):  # noqa: F811
    """Starts the `lull` command in a pseudo-terminal."""
    terminals = []
    server.default = say("All done.")

    def opened(*flags, until="% of ", **options):
        terminals.append(terminal := Terminal([LULL, *server.flags, *map(str, flags)], project, **options))
        terminal.until(until)
        return terminal

    yield opened
    for terminal in terminals:
        terminal.close()
