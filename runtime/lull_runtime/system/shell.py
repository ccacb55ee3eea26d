"""Finds the shell that runs commands."""

import os
import shutil


def shell_path() -> str:
    """Return the shell that runs commands: the user's bash, or failing that the system's shell."""
    found = shutil.which("bash")
    # A relative folder on PATH would let a project supply the shell.
    return found if found and os.path.isabs(found) else system_shell()


def system_shell() -> str:
    """The shell that starts a program. It runs outside any sandbox, so PATH is the last resort."""
    if os.path.exists("/bin/bash"):
        return "/bin/bash"
    return shutil.which("bash") or "/bin/sh"
