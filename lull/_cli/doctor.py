"""`lull doctor`: looks over keys, settings, terminal, tools and extensions. It contacts nothing."""

import codecs
import locale
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from lull import __version__
from lull._cli.arguments import Parser
from lull._cli.main import DONE, FAILED
from lull_extensions.install.inventory import Inventory, say
from lull_extensions.install.load_check import try_loading
from lull_extensions.install.programs import run_program
from lull_extensions.loading.sources import POLICY
from lull_runtime.config.instructions import load_instructions
from lull_runtime.config.search_paths import load_resources, project_has_config
from lull_runtime.errors import LullError, NoModelError, SetupError
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.system.paths import Paths
from lull_runtime.system.processes import _shell
from lull_themes import load_theme, theme_names
from lull_tui.keys import Keymap
from lull_tui.terminal import clipboard

Verdict = Literal["ok", "note", "broken"]
Findings = Iterator[tuple[Verdict, str]]


def run(argv: list[str]) -> int:
    Parser(prog="lull doctor", description="Check Lull's set-up, offline. Exits 1 if any is broken.").parse_all(argv)
    try:
        inventory = Inventory(Paths.locate(), Path.cwd())
    except FileNotFoundError:
        raise SetupError("the current folder no longer exists; change to one that does") from None
    redact, broken = Redactor(Catalog(inventory.settings.current, inventory.paths).secrets).lenient, False
    say(f"Lull {__version__} on Python {sys.version.split()[0]}, {sys.platform}")
    for topic, examine in TOPICS.items():
        findings = []
        try:
            for finding in examine(inventory):
                findings.append(finding)
        except (LullError, OSError) as error:
            findings.append(("broken", str(error)))
        for verdict, text in findings:
            say(f"{verdict:6}  {topic:10}  {' '.join(redact(text).split())}")
            broken = broken or verdict == "broken"
    return FAILED if broken else DONE


def _settings(inventory: Inventory) -> Findings:
    paths, cwd, settings = inventory.paths, inventory.cwd, inventory.settings
    yield from (("broken", problem) for problem in settings.problems)
    if not settings.problems:
        yield "ok", str(paths.settings) if paths.settings.exists() else f"the defaults; yours go in {paths.settings}"
    if not settings.trust and project_has_config(cwd):
        yield "note", "this project's own Lull files are not loaded; to trust them, run lull and use /trust"
    problems = load_instructions(paths, cwd)[1] + load_resources(paths, cwd, bool(settings.trust)).problems
    yield from (("broken", problem) for problem in problems)
    folder = next(place for place in (paths.sessions, *paths.sessions.parents) if os.path.exists(place))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        yield "broken", f"sessions cannot be saved, as {folder} is no writable folder; mend that, or set LULL_HOME"


def _keys(inventory: Inventory) -> Findings:
    paths, settings = inventory.paths, inventory.settings.current
    catalog = Catalog(settings, paths)
    catalog.credentials.stored()
    if paths.auth.exists() and paths.auth.stat().st_mode & 0o077:
        yield "broken", f"other users can get at {paths.auth}; run: chmod 600 {paths.auth}"
    for provider in catalog.providers():
        if provider.key_source or provider.name in settings.providers:
            try:
                catalog._directory.server(provider.name)
            except SetupError as error:
                yield "broken" if provider.key_source or not provider.needs_key else "note", str(error)
                continue
            found = {"env": f"a key in {provider.key_variable}", "stored": "a stored key", None: "needs no key"}
            yield "ok", f"{provider.name}: {found[provider.key_source]} (not tried)"
    # Only an extension's own code can say which providers it adds.
    extended = any(source.kind != "bundled" for source in inventory.active())
    try:
        name, model = catalog._split(settings.model or "")
    except NoModelError:
        yield "note", "no key and no model yet; set a provider's key, or run lull and choose"
    except SetupError as error:
        yield "note" if extended else "broken", f"the model in your settings: {error}"
    else:
        if (provider := catalog._directory.info(name)).needs_key and not provider.key_source:
            yield (
                "broken",
                f"the default model is of {name}, which has no key; set {provider.key_variable} or use /login",
            )
        else:
            yield "ok", f"the default model is {name}/{model or provider.default_model or '(the first that it lists)'}"


def _terminal(inventory: Inventory) -> Findings:
    if not os.isatty(1):
        yield "note", "the output is no terminal; run lull doctor in the one that you use to check it too"
        return
    term, size = os.environ.get("TERM", ""), os.get_terminal_size(1)
    if term in ("", "dumb"):
        yield "broken", f'TERM is "{term}", which cannot draw the app; set TERM=xterm-256color, or use lull -p'
        return
    depth = "24-bit" if os.environ.get("COLORTERM") in ("truecolor", "24bit") else "256" if "256" in term else "16"
    colours = "no colours (NO_COLOR)" if os.environ.get("NO_COLOR") else f"{depth} colours"
    yield "ok", f"{term}, {size.columns}x{size.lines}, {colours}"
    if size.columns < 80 or size.lines < 24:
        yield "note", "the window is small; Lull is laid out for 80x24 or more"
    if codecs.lookup(locale.getpreferredencoding(False)).name != "utf-8":
        yield "note", "the locale is not UTF-8, so some characters may be garbled; set LANG=C.UTF-8"
    if os.environ.get("TMUX"):
        yield "note", "in tmux, Shift+Enter needs `set -g extended-keys on`; Ctrl+J always breaks the line"


def _tools(inventory: Inventory) -> Findings:
    wanted: list[tuple[list[str], Verdict, str]] = [
        ([_shell(), "-c", "exit 0"], "broken", "no command can run; install bash"),
        (["git", "--version"], "note", "/undo, /diff and installing from a git URL need it; install git"),
        (["rg", "--version"], "note", "searches are slower without it; install ripgrep"),
    ]
    for command, verdict, loss in wanted:
        if (path := shutil.which(command[0])) is None:
            yield verdict, f"{command[0]} is missing: {loss}"
        elif (done := run_program(command, inventory.cwd, timeout=10))[0] != 0:
            yield "broken", f"{path} does not run ({done[1].strip()[:200] or 'it says nothing'}); install it again"
        else:
            yield "ok", done[1].strip().partition("\n")[0] or path
    if command := next(clipboard._commands(clipboard._COPY), []):
        yield "ok", f"the clipboard is reached with {command[0]}"
    else:
        yield "note", "no clipboard program, so copying relies on OSC 52; on a desktop, install wl-clipboard or xclip"


def _extensions(inventory: Inventory) -> Findings:
    yield from (("broken", problem) for problem in inventory.problems())
    reports = try_loading(inventory, inventory.active()) if inventory.active() else []
    for report in reports:
        way_out = f"; mend it, or run: lull ext disable {report.id}" if ", " not in report.id else ""
        yield from (("broken", f"{report.id}: {error}{way_out}") for error in report.errors)
    if loaded := [report.id for report in reports if not report.errors]:
        yield "ok", ", ".join(loaded)
    for name in inventory.settings.current.disabled_extensions:
        known = any(source.id == name for source in inventory.sources)
        state = f"{name} is disabled" if known else f"{name} is disabled but does not exist"
        yield "note", f"{state}{', so no call asks for approval' * (name == POLICY)}; undo with: lull ext enable {name}"


def _themes(inventory: Inventory) -> Findings:
    chosen, folder = inventory.settings.current.theme, inventory.paths.themes
    for name in dict.fromkeys([chosen.strip().casefold(), *theme_names(folder)]):
        try:
            load_theme(name, folder)
        except SetupError as error:
            yield "broken", str(error)
        else:
            if name == chosen.strip().casefold():
                yield "ok", name


def _bindings(inventory: Inventory) -> Findings:
    chosen = inventory.settings.current.keys
    errors = Keymap(chosen).errors
    yield from (("broken", error) for error in errors)
    if not errors:
        yield "ok", f"{len(chosen)} of your own" if chosen else "the defaults"


TOPICS = {
    "settings": _settings,
    "keys": _keys,
    "terminal": _terminal,
    "tools": _tools,
    "extensions": _extensions,
    "themes": _themes,
    "bindings": _bindings,
}
