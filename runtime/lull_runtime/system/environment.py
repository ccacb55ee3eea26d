"""Builds the environment variables that commands run with."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from lull_runtime.system.paths import project_root

_UNATTENDED = {
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_PAGER": "cat",
    "PAGER": "cat",
}


def command_environment(cwd: Path, changes: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """Return the user's environment with `changes`, in which None removes a variable.

    Nothing in it waits for a person, and Lull's own virtual environment is left out unless it is the project's too.
    """
    env = {**os.environ, **_UNATTENDED}
    env.pop("__PYVENV_LAUNCHER__", None)
    if sys.prefix != sys.base_prefix:
        own = Path(os.path.realpath(sys.prefix))
        project = cwd.resolve()
        if own.parent not in (project, project_root(project)):
            _deactivate(env, own)
    for name, value in (changes or {}).items():
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    return env


def _deactivate(env: dict[str, str], venv: Path) -> None:
    if "VIRTUAL_ENV" in env and Path(os.path.realpath(env["VIRTUAL_ENV"])) == venv:
        del env["VIRTUAL_ENV"]
        env.pop("VIRTUAL_ENV_PROMPT", None)
    if "PATH" in env:
        folders = env["PATH"].split(os.pathsep)
        others = [folder for folder in folders if os.path.realpath(folder) != str(venv / "bin")]
        env["PATH"] = os.pathsep.join(others)
