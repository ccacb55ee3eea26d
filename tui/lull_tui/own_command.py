"""How the user can start this Lull again, for the lines that tell them to."""

import os
import shlex
import shutil
import sys


def own_command() -> str:
    """`lull` or, if that is not on `PATH`, as after `scripts/run`, the command that started this process."""
    program = sys.argv[0]
    if shutil.which("lull"):
        return "lull"
    if os.path.basename(program) == "lull":
        return shlex.quote(os.path.abspath(program))
    if program.endswith("lull/__main__.py"):
        return f"{shlex.quote(sys.executable)} -m lull"
    return "lull"
