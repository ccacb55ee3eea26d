"""How the user can start this Lull again, for the lines that tell them to."""

import os
import shlex
import shutil
import sys


def own_command() -> str:
    """`lull`, or the program's path if it was started from a place that is not on `PATH`, as `scripts/run` does."""
    program = sys.argv[0]
    if os.path.basename(program) == "lull" and shutil.which("lull") is None:
        return shlex.quote(os.path.abspath(program))
    return "lull"
