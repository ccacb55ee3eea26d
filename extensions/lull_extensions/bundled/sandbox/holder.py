"""The program that keeps a session's network and process space alive, as its first process.

For each byte that Lull sends, which is an address family, it makes a socket in that network and passes it back.
It ends when Lull closes the connection or dies, and the kernel then ends every process inside.
"""

# The C modules, because `socket` and `signal` would double the time that the first command waits.
import _signal  # type: ignore[import-not-found]
import _socket
import sys

_SOCK_DIAG = 4


def _make(family: int) -> _socket.socket:
    if family == _socket.AF_NETLINK:
        return _socket.socket(family, _socket.SOCK_RAW, _SOCK_DIAG)
    return _socket.socket(family)


def _serve(address: str) -> None:
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # orphans come to this process, and need no reaping then
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # without a handler, no signal from inside reaches a first process
    lull = _socket.socket(_socket.AF_UNIX)
    lull.connect(address)
    while request := lull.recv(1):
        try:
            made = _make(request[0])
        except OSError:  # a kernel without IPv6
            lull.send(b"-")
            continue
        descriptor = made.fileno().to_bytes(4, sys.byteorder)
        lull.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
        made.close()


if __name__ == "__main__":
    _serve(sys.argv[1])
