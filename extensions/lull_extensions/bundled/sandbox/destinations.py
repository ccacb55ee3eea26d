"""The places that a command can ask to reach, and who is asking."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from lull import LullError

LOCAL = "localhost"
_LOCAL_NAMES = re.compile(r"localhost|.+\.localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")
_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,252})|[0-9a-f:.]{2,45}")
_WEB_PORTS = (80, 443)

_INTERPRETER = re.compile(r"(python|pypy|node|ruby|php)[\d.]*")
_PACKAGE_MANAGER = re.compile(
    r"pip[\d.]*|pipx|pipenv|uvx?|poetry|pdm|conda|(micro)?mamba|pixi|np[mx]|pnpm|yarn|bun|cargo|go|gem|bundle|composer"
)


@dataclass(frozen=True)
class Destination:
    """A host and a port. Every name of this machine is spelled `localhost`."""

    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> "Destination":
        """Normalise the host's name. Raises ValueError if it is none."""
        host = host.lower().removesuffix(".")
        if not _HOST.fullmatch(host) or not 0 < port < 65536:
            raise ValueError(f"{host!r} with port {port} is no address")
        if _LOCAL_NAMES.fullmatch(host):
            host = LOCAL
        return cls(host, port)

    @property
    def is_local(self) -> bool:
        """Whether it is a port of this machine."""
        return self.host == LOCAL

    @property
    def name(self) -> str:
        """What the user is asked about. One answer covers both of a host's web ports."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port in _WEB_PORTS and not self.is_local:
            return host
        return f"{host}:{self.port}"


def name_of(address: str) -> str:
    """The name of a destination as a user may write it, as a URL too. Raises LullError if it is none."""
    address = address.strip()
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        destination = Destination.of(url.hostname or "", url.port or 443)
    except ValueError:
        destination = None
    if destination is None or destination.host.isdigit() or (destination.is_local and not url.port):
        raise LullError(f'"{address}" is no host; write it as example.com or localhost:5432')
    return destination.name


@dataclass(frozen=True)
class ConnectingProgram:
    """The program that makes a connection."""

    program: str

    @classmethod
    def of(cls, words: list[str]) -> "ConnectingProgram":
        """Name a process by its command line: `python -m pip install` is pip."""
        names = [word.rpartition("/")[2] for word in words if not word.startswith("-")] or ["a command"]
        program = names[0]
        if _INTERPRETER.fullmatch(program) and len(names) > 1 and "-c" not in words and "-e" not in words:
            program = names[1]
        if program == "__pip-runner__.py":  # how pip starts itself to fetch what a build needs
            program = "pip"
        return cls(re.sub(r"(-cli)?\.[cm]?js$", "", program))

    @property
    def installs_packages(self) -> bool:
        """Whether it is a package manager, whose registry sends it on to other hosts for the files."""
        return bool(_PACKAGE_MANAGER.fullmatch(self.program))
