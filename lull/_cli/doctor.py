"""`lull doctor`: checks the settings, keys, network, terminal, tools and extensions. It contacts nothing."""

import asyncio
import codecs
import locale
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from lull import __version__
from lull._cli import claude_report
from lull._cli.arguments import Parser, current_folder
from lull._cli.load_check import check_loading
from lull._cli.mcp import ServerFiles
from lull._process.console import DONE, FAILED, print_line
from lull_extensions.bundled.sandbox import probe
from lull_extensions.bundled.sandbox.backend import SandboxError
from lull_extensions.install.inventory import Inventory
from lull_extensions.loading.sources import POLICY, package_folders
from lull_runtime.config.instructions import load_instructions
from lull_runtime.config.keys import has_passed
from lull_runtime.config.search_paths import ResourceFolder, load_resources, project_has_config
from lull_runtime.config.settings import CLOUD_PARTS
from lull_runtime.errors import LullError, NoModelError, SetupError
from lull_runtime.providers.catalog import Catalog
from lull_runtime.providers.endpoints import ProviderInfo
from lull_runtime.storage.redaction import Redactor
from lull_runtime.system.decoding import decode
from lull_runtime.system.paths import Paths, project_root
from lull_runtime.system.processes import open_process
from lull_runtime.system.programs import run_program
from lull_runtime.system.safe_text import one_line
from lull_runtime.system.shell import shell_path
from lull_themes import load_theme, theme_names
from lull_tui.keys import Keymap
from lull_tui.terminal import clipboard

Verdict = Literal["ok", "note", "broken"]
PROGRAM_SECONDS = 10.0


class Finding(NamedTuple):
    """One line of the report."""

    verdict: Verdict
    text: str


Check = Callable[[Inventory], Iterator[Finding]]


def run(argv: list[str]) -> int:
    """Run the subcommand with the arguments after its name, and return the exit status."""
    Parser(prog="lull doctor", description="Check Lull's set-up, offline. Exits 1 if any is broken.").parse_all(argv)
    inventory = Inventory(Paths.locate(), current_folder())
    redactor = Redactor(Catalog(inventory.settings, inventory.paths).secrets)

    status = DONE
    print_line(f"Lull {__version__} on Python {sys.version.split()[0]}, {sys.platform}")
    for topic, check in CHECKS.items():
        for finding in _findings(check, inventory):
            print_line(f"{finding.verdict:6}  {topic:10}  {one_line(redactor.lenient(finding.text))}")
            if finding.verdict == "broken":
                status = FAILED
    return status


def _findings(check: Check, inventory: Inventory) -> Iterator[Finding]:
    """Run one check. An error that ends it is its last finding."""
    try:
        yield from check(inventory)
    except (LullError, OSError) as error:
        yield Finding("broken", str(error))


def _check_settings(inventory: Inventory) -> Iterator[Finding]:
    paths = inventory.paths
    settings = inventory.settings
    if settings.problems:
        for problem in settings.problems:
            yield Finding("broken", problem)
    elif paths.settings.exists():
        yield Finding("ok", str(paths.settings))
    else:
        yield Finding("ok", f"the defaults; yours go in {paths.settings}")
    if not settings.trust and project_has_config(inventory.cwd):
        yield Finding("note", "this project's own Lull files are not loaded; to trust them, run lull and use /trust")

    _, instruction_problems = load_instructions(paths, inventory.cwd, bool(settings.trust))
    added = claude_report.prompt_folders(inventory)
    for kind in ("skills", "prompts"):
        added += [ResourceFolder(kind, folder) for folder in package_folders(inventory.active(), kind)]
    resources = load_resources(paths, inventory.cwd, bool(settings.trust), added)
    for problem in instruction_problems + resources.problems:
        yield Finding("broken", problem)

    folder = paths.sessions
    while not os.path.exists(folder):
        folder = folder.parent
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        way_out = "fix that, or set LULL_HOME"
        yield Finding("broken", f"sessions cannot be saved, as {folder} is no writable folder; {way_out}")


def _check_keys(inventory: Inventory) -> Iterator[Finding]:
    auth_file = inventory.paths.auth
    catalog = Catalog(inventory.settings, inventory.paths)
    catalog.credentials.stored()  # it raises if the file is damaged
    if auth_file.exists() and auth_file.stat().st_mode & 0o077:
        yield Finding("broken", f"other users can get at {auth_file}; run: chmod 600 {auth_file}")

    for provider in catalog.providers():
        in_settings = provider.name in inventory.settings.current.providers
        if in_settings or (provider.key_source and not provider.opt_in):
            yield _check_provider(catalog, provider)
    yield _check_default_model(inventory, catalog)


def _check_provider(catalog: Catalog, provider: ProviderInfo) -> Finding:
    name = provider.name
    endpoints = catalog.endpoints
    preset = endpoints.preset(name)
    try:
        server = endpoints.server(name)
        way = endpoints.sign_in(name)
    except SetupError as error:
        only_lacks_key = provider.needs_key and not provider.key_source
        return Finding("note" if only_lacks_key else "broken", str(error))

    configured = endpoints.configured(name)
    unused = [part for part in CLOUD_PARTS if getattr(configured, part)]
    if preset and preset.cloud:
        unused = [part for part in unused if part not in preset.cloud.variables]
    if configured.sign_in_url and way is None:
        unused.append("sign_in_url")
    if unused:
        return Finding("note", f"providers.{name}.{unused[0]} has no effect on this provider; remove it")

    text = f"{name}: {provider.key_description or 'needs no key'}"
    if preset and preset.cloud:
        text += f", for {server.address}"
    if way and configured.sign_in_url:
        text += f"; it signs in at {way.url}"
    if provider.key_source == "command":
        program = _missing_program(configured.api_key_command or "")
        if program:
            return Finding("broken", f"providers.{name}.api_key_command needs {program}, which is not on PATH")
        return Finding("ok", f"{text} (not run)")
    grant = catalog.credentials.grant(name)
    if provider.key_source == "sign_in" and grant and has_passed(grant.expires_at):
        if grant.refresh_token is None:
            return Finding("note", f"{name}: the sign-in has expired; use /login {name}")
        text += "; its token has expired, and the next request refreshes it"
    return Finding("ok", f"{text} (not tried)")


def _missing_program(command: str) -> str | None:
    """The program that a shell command starts with, if the shell would not find it. The command is not run."""
    first_word = next(iter(command.split()), "")
    if not re.fullmatch(r"[\w./~-]+", first_word):
        return None  # only the shell can tell what it means
    look_up = [shell_path(), "-c", f"command -v -- {first_word}"]
    return None if run_program(look_up, cwd=Path.home(), timeout=PROGRAM_SECONDS).ok else first_word


def _check_network(inventory: Inventory) -> Iterator[Finding]:
    """Say what the proxy and certificate variables amount to, if any is set."""
    import httpx

    from lull_runtime.providers import network

    for variable, path in network.named_authorities().items():
        network.certificates()  # it raises if one cannot be loaded
        yield Finding("ok", f"{variable} adds the certificate authorities in {path}")
    catalog = Catalog(inventory.settings, inventory.paths)
    for provider in catalog.providers():
        if not provider.key_source and provider.name not in inventory.settings.current.providers:
            continue
        try:
            proxy = network.proxy_for(httpx.URL(catalog.endpoints.server(provider.name).address))
        except (SetupError, httpx.InvalidURL):
            continue  # the check of the keys has reported it
        if proxy:
            yield Finding("ok", f"{provider.name} is reached through the proxy {proxy.url}")


def _check_default_model(inventory: Inventory, catalog: Catalog) -> Finding:
    try:
        name, model = catalog.split(inventory.settings.current.model or "")
    except NoModelError:
        return Finding("note", "no key and no model yet; set a provider's key, or run lull and choose")
    except SetupError as error:
        # Only an extension's own code can say which providers it adds.
        may_be_added = any(source.kind != "bundled" for source in inventory.active())
        return Finding("note" if may_be_added else "broken", f"the model in your settings: {error}")

    provider = catalog.provider(name)
    if provider.needs_key and not provider.key_source:
        way_out = f"set {provider.key_variable} or use /login" if provider.key_variable else f"use /login {name}"
        return Finding("broken", f"the default model is of {name}, which has no key; {way_out}")
    model = model or provider.default_model or "(the first that it lists)"
    return Finding("ok", f"the default model is {name}/{model}")


def _check_terminal(inventory: Inventory) -> Iterator[Finding]:
    if not os.isatty(1):
        yield Finding("note", "the output is no terminal; run lull doctor in the one that you use to check it too")
        return
    term = os.environ.get("TERM", "")
    if term in ("", "dumb"):
        yield Finding("broken", f'TERM is "{term}", which cannot draw the app; set TERM=xterm-256color, or use lull -p')
        return

    size = os.get_terminal_size(1)
    yield Finding("ok", f"{term}, {size.columns}x{size.lines}, {_colours(term)}")
    if size.columns < 80 or size.lines < 24:
        yield Finding("note", "the window is small; Lull is laid out for 80x24 or more")
    if codecs.lookup(locale.getpreferredencoding(False)).name != "utf-8":
        yield Finding("note", "the locale is not UTF-8, so some characters may be garbled; set LANG=C.UTF-8")
    if os.environ.get("TMUX"):
        yield Finding("note", "in tmux, Shift+Enter needs `set -g extended-keys on`; Ctrl+J always breaks the line")


def _colours(term: str) -> str:
    if os.environ.get("NO_COLOR"):
        return "no colours (NO_COLOR)"
    if os.environ.get("COLORTERM") in ("truecolor", "24bit"):
        return "24-bit colours"
    if "256" in term:
        return "256 colours"
    return "16 colours"


def _check_tools(inventory: Inventory) -> Iterator[Finding]:
    yield _check_program([shell_path(), "-c", "exit 0"], "broken", "no command can run; install bash")
    yield _check_program(
        ["git", "--version"], "note", "/undo, /diff and installing from a git URL need it; install git"
    )
    yield _check_program(["rg", "--version"], "note", "searches are slower without it; install ripgrep")
    copy_program = clipboard.copy_program()
    if copy_program:
        yield Finding("ok", f"the clipboard is reached with {copy_program}")
    else:
        way_out = "on a desktop, install wl-clipboard or xclip"
        yield Finding("note", f"no clipboard program, so copying relies on OSC 52; {way_out}")


def _check_program(command: list[str], if_missing: Verdict, consequence: str) -> Finding:
    path = shutil.which(command[0])
    if path is None:
        return Finding(if_missing, f"{command[0]} is missing: {consequence}")
    try:
        result = run_program(command, timeout=PROGRAM_SECONDS, merge_stderr=True)
    except OSError as error:
        return Finding("broken", f"{path} does not run ({error.strerror}); install it again")
    output = decode(result.stdout).text.strip()
    if not result.ok:
        return Finding("broken", f"{path} does not run ({output[:200] or 'it says nothing'}); install it again")
    first_line = output.partition("\n")[0]
    return Finding("ok", first_line or path)


def _check_sandbox(inventory: Inventory) -> Iterator[Finding]:
    try:
        name = asyncio.run(probe.check(lambda argv: open_process(argv, inventory.cwd)))
    except SandboxError as error:
        yield Finding("note", f"there is none, so commands that change things ask first; {error}")
    else:
        yield Finding("ok", f"{name} refused a write outside and a connection to a local server")


def _check_extensions(inventory: Inventory) -> Iterator[Finding]:
    for problem in inventory.problems():
        yield Finding("broken", problem)

    active = inventory.active()
    reports = check_loading(inventory, active) if active else []
    for report in reports:
        way_out = f"; fix it, or run: lull ext disable {report.name}" if len(report.ids) == 1 else ""
        for error in report.errors:
            yield Finding("broken", f"{report.name}: {error}{way_out}")
    loaded = [report.name for report in reports if not report.errors]
    if loaded:
        yield Finding("ok", ", ".join(loaded))

    known = {source.id for source in inventory.sources}
    for name in inventory.settings.current.disabled_extensions:
        text = f"{name} is disabled"
        if name not in known:
            text += " but does not exist"
        if name == POLICY:
            text += ", so no call asks for approval"
        yield Finding("note", f"{text}; undo with: lull ext enable {name}")


def _check_hooks(inventory: Inventory) -> Iterator[Finding]:
    for verdict, text in claude_report.findings(inventory):
        yield Finding(verdict, text)


def _check_mcp(inventory: Inventory) -> Iterator[Finding]:
    files = ServerFiles(inventory.paths, project_root(inventory.cwd))
    problems: list[str] = []
    by_file = files.read(problems)
    for problem in problems:
        yield Finding("broken", problem)
    by_name = {name: server for servers in by_file.values() for name, server in servers.items()}
    for name, server in by_name.items():
        if server.disabled:
            yield Finding("ok", f"{name} is disabled")
        elif server.problem:
            yield Finding("broken", f"{name}: {server.problem}")
        else:
            yield Finding("ok", f"{name} (not started)")


def _check_themes(inventory: Inventory) -> Iterator[Finding]:
    chosen = inventory.settings.current.theme.strip().casefold()
    folders = [inventory.paths.themes, *package_folders(inventory.active(), "themes")]
    for name in dict.fromkeys([chosen, *theme_names(*folders)]):
        try:
            load_theme(name, *folders)
        except SetupError as error:
            yield Finding("broken", str(error))
        else:
            if name == chosen:
                yield Finding("ok", name)


def _check_bindings(inventory: Inventory) -> Iterator[Finding]:
    own_bindings = inventory.settings.current.keys
    errors = Keymap(own_bindings).errors
    if errors:
        for error in errors:
            yield Finding("broken", error)
    elif own_bindings:
        yield Finding("ok", f"{len(own_bindings)} of your own")
    else:
        yield Finding("ok", "the defaults")


CHECKS: dict[str, Check] = {
    "settings": _check_settings,
    "keys": _check_keys,
    "network": _check_network,
    "terminal": _check_terminal,
    "tools": _check_tools,
    "sandbox": _check_sandbox,
    "extensions": _check_extensions,
    "claude": _check_hooks,
    "mcp": _check_mcp,
    "themes": _check_themes,
    "bindings": _check_bindings,
}
