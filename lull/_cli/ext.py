"""`lull ext`: lists, writes, installs, removes, switches and checks extensions."""

import signal
from argparse import Namespace
from pathlib import Path

from lull._cli.arguments import Parser, _at_least
from lull._cli.main import DONE, complain
from lull_extensions.install import scaffold
from lull_extensions.install.check import check
from lull_extensions.install.install import install
from lull_extensions.install.inventory import Inventory, say
from lull_extensions.install.load_check import SECONDS
from lull_extensions.loading.sources import POLICY
from lull_runtime.errors import SetupError, StorageError
from lull_runtime.system.paths import Paths

RELOAD = "A running Lull follows after /reload."


def run(argv: list[str]) -> int:
    flags = _parse(argv)
    # So that these too unwind, and end the installer and remove its files on the way.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if flags.action == "new":
            scaffold.write(flags.name)
            return DONE
        inventory = Inventory(Paths.locate(), Path.cwd())
        if flags.action == "check":
            return check(inventory, flags.name, flags.timeout)
        if flags.action == "install":
            install(inventory, flags.source, deps_only=flags.deps_only, checked=not flags.no_check)
        elif flags.action == "remove":
            _remove(inventory, flags.name)
        elif flags.action in ("enable", "disable"):
            _switch(inventory, flags.name, flags.action)
        else:
            _list(inventory)
    except OSError as error:
        raise StorageError(f"{error.filename or 'lull ext'}: {error.strerror or error}") from None
    return DONE


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="lull ext", description="Manage extensions.")
    add = parser.add_subparsers(dest="action", metavar="ACTION").add_parser
    add("list", help="list every extension, without running any")
    add("new", help="write a typed extension with a test into the folder NAME").add_argument("name", metavar="NAME")
    installing = add("install", help="install or update one, with its dependencies").add_argument
    installing("source", metavar="PATH|GIT_URL[@REF]|PACKAGE")
    installing("--deps-only", action="store_true", help="install what it needs, and leave it where it is")
    installing("--no-check", action="store_true", help="install it even if it does not load")
    add("remove", help="remove an installed one, and what only it needs").add_argument("name", metavar="NAME")
    add("enable", help="load it again").add_argument("name", metavar="NAME")
    add("disable", help="keep it, but stop loading it").add_argument("name", metavar="NAME")
    checking = add("check", help="load it in a scratch home, and report its mistakes").add_argument
    checking("name", nargs="?", metavar="PATH|NAME", help="default: all that are on, but for the bundled ones")
    checking("--timeout", type=_at_least(float, 0.1), default=SECONDS, metavar="SECONDS", help="default %(default)g")
    return parser.parse_all(argv)


def _list(inventory: Inventory) -> None:
    for problem in [*inventory.settings.problems, *inventory.problems()]:
        complain(problem)
    width = max(len(source.id) for source in inventory.sources)
    for source in inventory.sources:
        origin = inventory.shelf.record_of(source.id) if source.kind in ("installed", "package") else None
        where = "" if source.kind == "bundled" else origin.source if origin else source.path or source.entry_point
        say(f"{source.id:{width}}  {inventory.state(source):9}  {source.kind:9}  {source.problem or where}".rstrip())


def _switch(inventory: Inventory, name: str, action: str) -> None:
    own = inventory.own_settings().current.disabled_extensions
    if not (action == "enable" and name in own):
        inventory.find(name)
    others = [other for other in own if other != name]
    inventory.settings.save(["disabled_extensions"], others if action == "enable" else [*others, name])
    if (name in inventory.settings.current.disabled_extensions) != (action == "disable"):
        raise SetupError(f"{name} is {action}d in your settings, but this project's .lull/settings.toml overrides that")
    unguarded = " No tool call will ask for approval." if (name, action) == (POLICY, "disable") else ""
    say(f"{name} is {action}d.{unguarded} {RELOAD}")


def _remove(inventory: Inventory, name: str) -> None:
    if (record := inventory.shelf.record_of(name)) is None:
        source = inventory.find(name)
        what = {"bundled": "comes with Lull", "package": "is a package in Lull's own environment"}
        way_out = f"turn it off with: lull ext disable {name}"
        raise SetupError(f"{name} {what.get(source.kind) or f'is not installed but lives at {source.path}'}; {way_out}")
    inventory.shelf.change(record.name, None)
    settings = inventory.own_settings()
    # Whatever is installed under that name later must not inherit its trust.
    for key in ("disabled_extensions", "trusted_extensions"):
        if set(names := getattr(settings.current, key)) & set(record.extensions):
            settings.save([key], [other for other in names if other not in record.extensions])
    say(f"Removed {', '.join(record.extensions) or f'the dependencies of {name}'}. {RELOAD}")
