"""A program that rewrites a file in place, for one that a rename would part from its other names or its owner.

Writing in place takes several steps. They run in a process of their own so that they finish even if Lull is killed.
"""

import os
import sys


def _write_at(fd: int, data: bytes, at: int) -> None:
    while data:
        written = os.pwrite(fd, data, at)
        data = data[written:]
        at += written


def _rewrite(path: str, new: bytes) -> None:
    with open(path, "r+b") as file:
        old = file.read()
        fd = file.fileno()
        try:
            _write_at(fd, new[len(old) :], len(old))  # growth first: a full disk fails before any old byte is touched
            _write_at(fd, new[: len(old)], 0)
            os.ftruncate(fd, len(new))
            os.fsync(fd)
        except OSError:
            os.ftruncate(fd, len(old))
            _write_at(fd, old, 0)
            raise


def _main(path: str, size: str) -> None:
    new = sys.stdin.buffer.read()
    if len(new) != int(size):
        sys.exit("the new content did not arrive whole")
    try:
        _rewrite(path, new)
    except OSError as error:
        sys.exit(error.strerror)


if __name__ == "__main__":
    _main(*sys.argv[1:])
