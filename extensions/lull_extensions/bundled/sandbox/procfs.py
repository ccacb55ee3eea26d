"""Reads from Linux's /proc which sockets are open, and whose they are."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .destinations import ConnectingProgram

_LISTENING = "0A"
_ACCEPTS_CONNECTIONS = "00010000"
_TABLES = {"tcp": socket.AF_INET, "tcp6": socket.AF_INET6}


class Address(NamedTuple):
    """An IP address and a port."""

    ip: str
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        """IPv4 or IPv6."""
        return socket.AF_INET6 if ":" in self.ip else socket.AF_INET


class _TcpSocket(NamedTuple):
    """One row of the kernel's table of sockets."""

    address: Address
    state: str
    inode: str


def tcp_servers(pid: int) -> list[Address]:
    """The addresses that servers are bound to, in the network of that process."""
    return [entry.address for table in _TABLES for entry in _tcp_sockets(pid, table) if entry.state == _LISTENING]


def unix_servers() -> set[Path]:
    """The files through which servers of this machine take connections."""
    found = set()
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        fields = os.fsdecode(line).split(maxsplit=7)
        if len(fields) == 8 and fields[3] == _ACCEPTS_CONNECTIONS and fields[7].startswith("/"):
            found.add(Path(fields[7]))
    return found


def processes_beside(holder: int) -> list[Path]:
    """The /proc folders of the other processes in the holder's process space."""
    inside = Path(f"/proc/{holder}/root/proc")
    with suppress(OSError):
        return [inside / name for name in os.listdir(inside) if name.isdigit() and name != "1"]
    return []


def client_at(holder: int, port: int) -> ConnectingProgram | None:
    """The process beside the holder that has a socket on this port."""
    links = set()
    for table in _TABLES:
        links |= {f"socket:[{entry.inode}]" for entry in _tcp_sockets(holder, table) if entry.address.port == port}
    for process in processes_beside(holder):
        with suppress(OSError):  # it has ended
            if links & _open_files(process):
                # npm rewrites its command line into one string with spaces.
                words = os.fsdecode((process / "cmdline").read_bytes()).replace("\0", " ").split()
                return ConnectingProgram.of(words)
    return None


def _open_files(process: Path) -> set[str]:
    found = set()
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):  # it has been closed
            found.add(os.readlink(descriptor))
    return found


def _tcp_sockets(pid: int, table: str) -> Iterator[_TcpSocket]:
    with suppress(OSError), open(f"/proc/{pid}/net/{table}") as lines:
        next(lines, None)
        for line in lines:
            fields = line.split()
            ip, port = fields[1].split(":")
            # Each four bytes of the address are written as a number in the machine's byte order.
            words = [int(ip[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(ip), 8)]
            address = Address(socket.inet_ntop(_TABLES[table], b"".join(words)), int(port, 16))
            yield _TcpSocket(address, fields[3], fields[9])
