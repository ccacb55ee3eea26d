"""Ends all the processes of a command. As a program, it does so for the commands that its arguments name.

Each command leads a POSIX session of its own, which also holds the children that leave its process group, as
`timeout` does.
"""

import os
import signal
import sys
import time

# The watcher reads "+ID" and "-ID" lines until its input ends, as it does however Lull dies. Then it runs this file on
# the ids that are left. It waits in a shell, which takes an eighth of Python's memory and next to no time to start.
_WAIT_IN_SHELL = """
unset TMOUT  # bash would take it for a time limit on reading
ids=
while read -r line; do
  case $line in
    +*) ids="$ids ${line#+}" ;;
    -*) kept=; for id in $ids; do [ "-$id" = "$line" ] || kept="$kept $id"; done; ids=$kept ;;
  esac
done
[ -z "$ids" ] || exec "$@" $ids
"""
WATCHER_COMMAND = ("/bin/sh", "-c", _WAIT_IN_SHELL, "lull-kill-watcher", sys.executable, "-I", "-S", __file__)

_GRACE_SECONDS = 0.8
_KILL_SECONDS = 0.2


def members(sessions: set[int]) -> list[int]:
    """Return the living processes of these sessions."""
    found = []
    for pid in _all_processes():
        try:
            if os.getsid(pid) in sessions and not _is_zombie(pid):
                found.append(pid)
        except OSError:
            continue
    return found


def end(sessions: set[int]) -> None:
    """Ask the processes to end, then make them. Blocks for about a second at most."""
    if not sessions:
        return
    # A stopped process takes TERM only once it goes on.
    if not _signal_until_gone(sessions, [signal.SIGTERM, signal.SIGCONT], _GRACE_SECONDS):
        _signal_until_gone(sessions, [signal.SIGKILL], _KILL_SECONDS)


def _signal_until_gone(sessions: set[int], signals: list[int], seconds: float) -> bool:
    """Signal each process group once, new ones too. Returns whether all were gone in time."""
    deadline = time.monotonic() + seconds
    signalled: set[int] = set()
    living = members(sessions)
    while living and time.monotonic() < deadline:
        for pid in living:
            try:
                # A whole group at once, so that a shell cannot go on to its next command.
                group = os.getpgid(pid)
                if group not in signalled:
                    signalled.add(group)
                    for number in signals:
                        os.killpg(group, number)
            except OSError:
                continue
        time.sleep(0.005)
        living = members(sessions)
    return not living


def _all_processes() -> list[int]:
    if os.path.exists("/proc/self/stat"):
        return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    import subprocess

    # Not `run_program`: as a program, this file has only the standard library.
    listing = subprocess.run(["/bin/ps", "-axo", "pid="], capture_output=True).stdout
    return sorted(map(int, listing.split()))


def _is_zombie(pid: int) -> bool:
    if not os.path.exists("/proc/self/stat"):
        return False  # there, `getsid` has already failed for one
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"Z")


if __name__ == "__main__":
    end({int(session) for session in sys.argv[1:]})
