"""Finds the processes that a killed Lull has left behind. It needs Linux."""

import ctypes
import os
import subprocess
import time

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """Fork, and return in the child. The parent stands in for init: it adopts orphans, so none gets out of sight."""
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this process cannot adopt orphans")
    worker = os.fork()
    if worker == 0:
        return
    while os.wait()[0] != worker:
        pass
    os._exit(0)


def descendants():
    """The state and command line of each running process that this one has started, directly or not, by its id."""
    with subprocess.Popen(["ps", "-axo", "pid=,ppid=,stat=,args="], stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split(None, 3) for line in ps.stdout]
    running = [(int(pid), int(parent), f"{state} {line}") for pid, parent, state, line in rows if "Z" not in state]
    found = {}
    parents = {os.getppid()}  # as `adopt_orphans` left it
    while parents:
        children = {pid: command.strip() for pid, parent, command in running if parent in parents and pid != ps.pid}
        found |= children
        parents = children.keys()
    del found[os.getpid()]
    return found


def eventually(condition):
    """Whether `condition()` comes true soon. Lull's helpers finish a save, and end commands, just after it has died."""
    deadline = time.monotonic() + 5
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
