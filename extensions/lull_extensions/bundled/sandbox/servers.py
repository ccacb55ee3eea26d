"""Lists the TCP servers of a network on Linux. It asks over netlink, which takes a fraction of the time of /proc."""

import socket
import struct
from collections.abc import Callable, Iterator

from . import procfs
from .procfs import Address

NewSocket = Callable[[socket.AddressFamily], socket.socket]

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_SOCK_DIAG = 4
_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_DONE = 3
_ONLY_LISTENING = 1 << 10
_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_REQUEST = struct.Struct("=BB2xI48x")  # family, protocol, states
_ANSWER = struct.Struct("!4xH2x16s")  # port, address

# The loopback addresses on which a server answers, by the address that it is bound to.
_ANSWERS_ON = {
    "0.0.0.0": ["127.0.0.1"],
    "127.0.0.1": ["127.0.0.1"],
    "::ffff:127.0.0.1": ["127.0.0.1"],
    "::": ["127.0.0.1", "::1"],
    "::1": ["::1"],
}


def host_socket(family: socket.AddressFamily) -> socket.socket:
    """Make a socket in Lull's own network, as the holder does in the sandbox's."""
    if family == socket.AF_NETLINK:
        return socket.socket(family, socket.SOCK_RAW, _SOCK_DIAG)
    return socket.socket(family)


def on_loopback(new_socket: NewSocket, pid: int) -> set[Address]:
    """The loopback addresses that have a server, in the network of these sockets and of this process."""
    try:
        with new_socket(socket.AF_NETLINK) as kernel:
            bound = [*_ask(kernel, socket.AF_INET), *_ask(kernel, socket.AF_INET6)]
    except OSError:  # a kernel without the module tcp_diag
        bound = procfs.tcp_servers(pid)
    return {Address(ip, address.port) for address in bound for ip in _ANSWERS_ON.get(address.ip, [])}


def _ask(kernel: socket.socket, family: socket.AddressFamily) -> Iterator[Address]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ONLY_LISTENING)
    kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST) + request)
    while True:
        messages = kernel.recv(65536)
        while messages:
            length, kind, _ = _HEADER.unpack_from(messages)
            body = messages[_HEADER.size : length]
            if kind == _DONE and not any(body):  # its body is an error number
                return
            if kind != _BY_FAMILY:
                raise OSError("the kernel does not list its sockets")
            port, ip = _ANSWER.unpack_from(body)
            yield Address(socket.inet_ntop(family, ip[:4] if family == socket.AF_INET else ip), port)
            messages = messages[length:]
