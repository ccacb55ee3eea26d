"""Makes an extension of a plugin in Claude's layout, so that it is installed, listed and removed like any other."""

import os
import re
import shutil
from pathlib import Path

from lull_runtime.config.json_files import read_json
from lull_runtime.errors import SetupError
from lull_runtime.system.units import counted

_MANIFEST = ".claude-plugin/plugin.json"
_MARKETPLACE = ".claude-plugin/marketplace.json"
_NAME = re.compile(r"[A-Za-z0-9][\w-]*")
_SETUP = '''\
"""A plugin in Claude's layout. Written by `lull ext install`; the bundled extension `claude` reads the rest."""

from pathlib import Path

from lull import ExtensionAPI, LullError


async def setup(pi: ExtensionAPI) -> None:
    unanswered = "it is a plugin, which needs the bundled extension claude; enable that"
    plugin = {"pi": pi, "folder": Path(__file__).parent, "error": unanswered}
    await pi.events.emit("claude:plugin", plugin)
    if plugin["error"]:
        raise LullError(plugin["error"])
'''


def is_plugin(folder: Path) -> bool:
    """Whether the folder holds a plugin, or a marketplace of them."""
    return os.path.isfile(folder / _MANIFEST) or os.path.isfile(folder / _MARKETPLACE)


def plugin_as_package(folder: Path, scratch: Path) -> Path:
    """Copy the plugin into `scratch` under its name, and give it a `setup`. Returns the copy. Raises `LullError`."""
    if not os.path.isfile(folder / _MANIFEST):
        folder = _only_plugin_of(folder)
    manifest = read_json(folder / _MANIFEST)
    name = manifest.get("name") if isinstance(manifest, dict) else None
    if not isinstance(name, str) or not _NAME.fullmatch(name.strip()):
        raise SetupError(f'{folder / _MANIFEST}: it needs a "name" of letters, digits and dashes')

    copy = scratch / "plugin" / name.strip()
    shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    for link in filter(Path.is_symlink, copy.rglob("*")):
        if not link.exists() or not link.resolve().is_relative_to(copy):
            raise SetupError(f"{folder / link.relative_to(copy)} links to nothing inside the plugin; copy the file in")
    (copy / "__init__.py").write_text(_SETUP, encoding="utf-8")
    return copy


def _only_plugin_of(marketplace: Path) -> Path:
    """The folder of a marketplace's plugin, if it has just one."""
    listing = read_json(marketplace / _MARKETPLACE)
    plugins = listing.get("plugins") if isinstance(listing, dict) else None
    entries = plugins if isinstance(plugins, list) else []
    sources = [entry.get("source") for entry in entries if isinstance(entry, dict)]
    folders = [source for source in sources if isinstance(source, str) and ".." not in Path(source).parts]
    if len(sources) == 1 and folders:
        return marketplace / folders[0].lstrip("/")
    example = f", such as {folders[0]}" if folders else ""
    size = counted(len(sources), "plugin")
    raise SetupError(f"it is a marketplace of {size}; give the folder of one in a clone of it{example}")
