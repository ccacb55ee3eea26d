"""How much memory the process is allowed, and how to take no more of it than is needed."""

import resource
import sys
from contextlib import suppress
from pathlib import Path

_M_ARENA_MAX = -8  # from glibc's malloc.h


def allowed_bytes() -> int:
    """The lowest of the limits that `ulimit` and a container set. A huge number if there is none."""
    found = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):  # it says "max" if there is no limit
        found.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min((limit for limit in found if limit != resource.RLIM_INFINITY), default=sys.maxsize)


def spare_address_space() -> None:
    """Under `ulimit -v`, stop glibc from reserving 64 MB for each thread, which would soon use up the limit."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        _call_glibc("mallopt", _M_ARENA_MAX, 1)


def return_freed() -> None:
    """Give freed memory back to the system. glibc would otherwise keep most of what images took."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    import ctypes

    with suppress(AttributeError):  # another C library
        getattr(ctypes.CDLL(None), name)(*arguments)
