"""`lull ext`: lists, writes, installs, removes, enables, disables and checks extensions."""

import signal
from argparse import Namespace
from functools import partial

from lull import __version__
from lull._cli import load_check
from lull._cli.arguments import Parser, at_least, current_folder
from lull._cli.claude_report import describe_plugin
from lull._cli.ext_check import check_extensions, require_loading
from lull._cli.ext_new import write_new_extension
from lull._process.console import DONE, print_error, print_line
from lull_extensions.install.install import Installer, InstallResult
from lull_extensions.install.inventory import Inventory
from lull_extensions.loading.sources import POLICY, Source, installed_dir
from lull_runtime.errors import SetupError, StorageError
from lull_runtime.storage import voided
from lull_runtime.system.paths import Paths

RELOAD_HINT = "A running Lull follows after /reload."


def run(argv: list[str]) -> int:
    """Run the subcommand with the arguments after its name, and return the exit status."""
    flags = _parse(argv)
    # These signals must unwind the stack as Ctrl+C does, which ends pip and removes its files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return _run_action(flags)
    except OSError as error:
        raise StorageError(f"{error.filename or 'lull ext'}: {error.strerror or error}") from None


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="lull ext", description="Manage extensions.")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="list every extension, without running any")
    new = actions.add_parser("new", help="write a typed extension with a test into the folder NAME")
    install = actions.add_parser("install", help="install or update one, with its dependencies")
    remove = actions.add_parser("remove", help="remove an installed one, and what only it needs")
    enable = actions.add_parser("enable", help="load it again")
    disable = actions.add_parser("disable", help="keep it, but stop loading it")
    check = actions.add_parser("check", help="load it in a scratch home, and report its mistakes")

    for action in (new, remove, enable, disable):
        action.add_argument("name", metavar="NAME")
    install.add_argument("source", metavar="PATH|GIT_URL[@REF]|PACKAGE")
    install.add_argument("--deps-only", action="store_true", help="install what it needs, and leave it where it is")
    install.add_argument("--no-check", action="store_true", help="install it even if it does not load")
    check.add_argument(
        "name", nargs="?", metavar="PATH|NAME", help="default: all that are on, but for the bundled ones"
    )
    check.add_argument(
        "--timeout",
        type=at_least(float, 0.1),
        default=load_check.SECONDS,
        metavar="SECONDS",
        help="default %(default)g",
    )
    return parser.parse_all(argv)


def _run_action(flags: Namespace) -> int:
    if flags.action == "new":
        write_new_extension(flags.name)
        return DONE
    inventory = Inventory(Paths.locate(), current_folder())
    installer = Installer(inventory, lull_version=__version__, on_progress=print_line)
    match flags.action:
        case "check":
            return check_extensions(inventory, installer, flags.name, flags.timeout)
        case "install":
            check = None if flags.no_check else partial(require_loading, inventory)
            result = installer.install(flags.source, deps_only=flags.deps_only, check=check)
            _print_installed(inventory, result)
        case "remove":
            record = installer.remove(flags.name)
            removed = ", ".join(record.extensions) or f"the dependencies of {flags.name}"
            print_line(f"Removed {removed}. {RELOAD_HINT}")
        case "enable":
            _set_enabled(inventory, flags.name, enabled=True)
        case "disable":
            _set_enabled(inventory, flags.name, enabled=False)
        case _:
            _list(inventory)
    return DONE


def _list(inventory: Inventory) -> None:
    for problem in [*inventory.settings.problems, *inventory.problems()]:
        print_error(problem)
    width = max(len(source.id) for source in inventory.sources)
    for source in inventory.sources:
        origin = _origin(inventory, source)
        line = f"{source.id:{width}}  {inventory.state(source):9}  {source.kind:9}  {source.problem or origin}"
        print_line(line.rstrip())


def _origin(inventory: Inventory, source: Source) -> str:
    """Where the extension was installed from, or else where it lives."""
    if source.kind == "bundled":
        return ""
    if source.kind in ("installed", "package"):
        record = inventory.installed.record_of(source.id)
        if record:
            return record.source
    return str(source.path or source.entry_point)


def _set_enabled(inventory: Inventory, name: str, *, enabled: bool) -> None:
    was_disabled = inventory.user_settings().current.disabled_extensions
    if not (enabled and name in was_disabled):  # the name of one that is gone can still be taken off the list
        inventory.find(name)
    disabled = [other for other in was_disabled if other != name]
    if not enabled:
        disabled.append(name)
    inventory.settings.save(["disabled_extensions"], disabled)
    if not enabled:
        voided.void(Paths.locate().sessions, name)

    state = "enabled" if enabled else "disabled"
    enabled_here = name not in inventory.settings.current.disabled_extensions
    if enabled_here != enabled:
        raise SetupError(f"{name} is {state} in your settings, but this project's .lull/settings.toml overrides that")
    message = f"{name} is {state}."
    if name == POLICY and not enabled:
        message += " No tool call will ask for approval."
    print_line(f"{message} {RELOAD_HINT}")


def _print_installed(inventory: Inventory, result: InstallResult) -> None:
    record = result.record
    packages = ", ".join(result.new_packages)
    if not record.extensions:  # only dependencies were asked for
        if packages:
            print_line(f"Installed for {record.name}: {packages}.")
        else:
            print_line(f"{record.name} declares nothing that is missing.")
        return

    verb = "Updated" if result.replaced else "Installed"
    summary = f"{verb} {', '.join(record.extensions)}"
    if result.replaced and result.replaced.source != record.source:
        summary += f" in place of the one from {result.replaced.source}"
    if packages:
        summary += f" ({packages})"
    print_line(f"{summary}.")
    if record.copy:
        for line in describe_plugin(installed_dir(inventory.paths) / record.copy):
            print_line(line)

    bundled = [source.id for source in inventory.sources if source.kind == "bundled"]
    for name in record.extensions:
        if name in inventory.settings.current.disabled_extensions:
            print_line(f"{name} is disabled; turn it on with: lull ext enable {name}")
        if name in bundled:
            print_line(f"{name} replaces the bundled extension of that name.")
    print_line("It loads at the next start, or after /reload.")
