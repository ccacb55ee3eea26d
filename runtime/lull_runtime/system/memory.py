"""How much memory the process is allowed, and how to take no more of it than is needed."""

import resource
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from lull_runtime import limits

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def allowed_bytes() -> int:
    """The lowest of the limits that `ulimit` and a container set. A huge number if there is none."""
    found = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):  # it says "max" if there is no limit
        found.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min((limit for limit in found if limit != resource.RLIM_INFINITY), default=sys.maxsize)


def spare_address_space() -> None:
    """Under `ulimit -v`, stop glibc from reserving 64 MB for each thread, which would soon use up the limit."""
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        _set_malloc_option(_M_ARENA_MAX, 1)


@cache
def return_large_blocks() -> None:
    """From now on, give freed blocks back to the system. glibc would keep up to 64 MB a thread of what images took."""
    _set_malloc_option(_M_MMAP_THRESHOLD, limits.MB)
    _set_malloc_option(_M_TRIM_THRESHOLD, 2 * limits.MB)


def _set_malloc_option(option: int, value: int) -> None:
    import ctypes

    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(option, value)
