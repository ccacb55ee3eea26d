"""Warns of hooks that were written for Lull, while the bundled extension that would run them is disabled."""

from contextlib import suppress
from pathlib import Path

from lull_runtime.system.decoding import decode_file
from lull_runtime.system.paths import project_root


def unread_hooks(config: Path, cwd: Path, *, trusted: bool) -> list[str]:
    """A warning that names the files with such hooks, if there are any.

    Those in a `.claude` folder are left out: turning them off is what the user asked for.
    """
    folders = [config]
    if trusted:
        folders.append(project_root(cwd) / ".lull")
    files = [folder / name for folder in dict.fromkeys(folders) for name in ("hooks.json", "settings.json")]
    names = " and ".join(str(file) for file in files if _holds_hooks(file))
    if not names:
        return []
    return [f'The hooks in {names} do not run while the extension "claude" is disabled; /extensions enable claude']


def _holds_hooks(file: Path) -> bool:
    with suppress(OSError):
        if file.is_file():
            return file.name == "hooks.json" or '"hooks"' in decode_file(file).text
    return False
