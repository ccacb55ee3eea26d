"""The environment variables of a command in the sandbox, and the cache folder that they point to."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .backend import TMP, is_replaced

# Agents and desktops that are out of reach, and keys. Lull has already taken out the keys that it uses itself.
_REMOVED = re.compile(
    r"SSH_AUTH_SOCK|GPG_AGENT_INFO|DBUS_SESSION_BUS_ADDRESS|XDG_RUNTIME_DIR|TMUX|.*_API_KEY"
    r"|(GH|GITHUB|GITLAB|HF|NPM|NODE_AUTH|CARGO_REGISTRY|ANTHROPIC_AUTH|CLAUDE_CODE_OAUTH)_TOKEN"
    r"|AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK)|(all|pip|npm_config(_https)?)_proxy",
    re.IGNORECASE,
)
_NAMES_FILES = re.compile(
    r"PATH$|HOME$|ROOT$|PREFIX$|CERT|CA_?(BUNDLE|INFO|FILE)|CONFIG|VIRTUAL_ENV|FIND_LINKS", re.IGNORECASE
)
_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "PNPM_HOME": "pnpm",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
    # These programs fail or complain if they cannot write to their folders in the home folder.
    "XDG_STATE_HOME": "state",
    "JUPYTER_CONFIG_DIR": "jupyter-config",
    "JUPYTER_DATA_DIR": "jupyter",
    "JUPYTER_RUNTIME_DIR": "jupyter/runtime",
    "IPYTHONDIR": "ipython",
    "MPLCONFIGDIR": "matplotlib",
}
# The user's own kernels and settings, by their place in the cache: where macOS has them, and where Linux does.
_OWN_SETTINGS = {
    "jupyter/kernels": ("Library/Jupyter/kernels", ".local/share/jupyter/kernels"),
    "matplotlib/matplotlibrc": (".matplotlib/matplotlibrc", ".config/matplotlib/matplotlibrc"),
    "matplotlib/stylelib": (".matplotlib/stylelib", ".config/matplotlib/stylelib"),
}
# Programs that the user has installed into their own cache, and that commands can go on using.
_INSTALLED_IN_CACHE = ("ms-playwright", "Cypress", "pypoetry/virtualenvs")
_CARGO_SETTINGS = ("config.toml", "config", "bin")
_LOCAL_HOSTS = "localhost,127.0.0.1,::1,0.0.0.0"


def sandbox_environment(env: Mapping[str, str], *, cache: Path, temp: Path, proxy_port: int) -> dict[str, str]:
    """Return `env` without secrets, and with caches, temporary files and the network where the sandbox has them."""
    changed = {name: value for name, value in env.items() if not _REMOVED.fullmatch(name)}
    changed.pop("NPM_CONFIG_CACHE", None)
    for name, folder in _CACHES.items():
        changed[name] = f"{cache}/{folder}"
    changed.setdefault("JUPYTER_CONFIG_PATH", env.get("JUPYTER_CONFIG_DIR") or os.path.expanduser("~/.jupyter"))
    for name in ("http_proxy", "https_proxy"):
        changed[name] = changed[name.upper()] = f"http://127.0.0.1:{proxy_port}"
    changed["no_proxy"] = changed["NO_PROXY"] = _LOCAL_HOSTS
    changed["NODE_USE_ENV_PROXY"] = "1"
    changed["TMPDIR"] = str(temp)
    changed["LULL_SANDBOX"] = "1"
    changed.setdefault("UV_LINK_MODE", "copy")  # hard links cannot cross mounts, and uv warns of it each time
    return changed


def prepare_cache(cache: Path) -> None:
    """Make the folder, with links to what the user's own caches hold beside downloads."""
    cache.mkdir(parents=True, exist_ok=True)
    own_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    own_cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    links = {cache / name: own_cache / name for name in _INSTALLED_IN_CACHE}
    links |= {cache / "cargo" / name: own_cargo / name for name in _CARGO_SETTINGS}
    on_macos = sys.platform == "darwin"
    for name, (macos_place, linux_place) in _OWN_SETTINGS.items():
        links[cache / name] = Path.home() / (macos_place if on_macos else linux_place)
    for link, target in links.items():
        if target.exists() and not link.parent.is_symlink():
            with suppress(FileExistsError):
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(target)


def named_in_replaced_folders(env: Mapping[str, str]) -> Iterator[Path]:
    """The tools, settings and certificates that the environment names in /tmp or /run, which would be out of sight."""
    for name, value in env.items():
        if not _NAMES_FILES.search(name):
            continue
        for text in value.split(os.pathsep):
            path = Path(os.path.normpath(text))
            if not is_replaced(path) or len(path.parts) < 3 or not os.path.exists(path):
                continue
            if path.name == "bin" and path.parent != TMP:
                yield path.parent  # its programs need the libraries beside it
            else:
                yield path
