"""`lull export`: writes a session's current branch as Markdown or as one HTML page."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from lull._cli.arguments import Parser, current_folder
from lull._process.console import DONE, print_error, printable
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import NotFoundError, SetupError
from lull_runtime.export import FORMATS
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.system import files
from lull_runtime.system.paths import Paths


def run(argv: list[str]) -> int:
    """Run the subcommand with the arguments after its name, and return the exit status."""
    flags = _parse(argv)
    paths = Paths.locate()
    cwd = current_folder()
    store = Store(paths.sessions, cwd)
    path = _find_session(store, flags.session)
    render = FORMATS[flags.format or _format_of(flags.output)]
    if flags.output and flags.output.exists():
        raise SetupError(f"{flags.output} exists; choose another name, or delete it first")

    log = store.read(path)
    for problem in log.problems:
        print_error(problem)
    settings = SettingsFile(paths, cwd)
    settings.load()
    redactor = Redactor(Catalog(settings, paths).secrets)
    is_shown = not flags.output and sys.stdout.isatty()

    def parts() -> Iterator[bytes]:
        for part in render(log.branch, log.name or "Lull session"):
            text = redactor.text(part)
            yield (printable(text) if is_shown else text).encode("utf-8", "replace")

    if flags.output:
        files.write_whole(flags.output, parts)
    else:
        sys.stdout.buffer.writelines(parts())
    return DONE


def _parse(argv: list[str]) -> Namespace:
    parser = Parser(prog="lull export", description="Write a session's current branch as Markdown or HTML.")
    add = parser.add_argument
    add("session", nargs="?", metavar="PATH|ID", help="default: this folder's last session")
    add("-o", "--output", type=Path, metavar="FILE", help="a .md or .html file; default: standard output")
    add("--format", choices=list(FORMATS), help="default: as the file's name says, else md")
    return parser.parse_all(argv)


def _find_session(store: Store, path_or_id: str | None) -> Path:
    if path_or_id:
        try:
            return store.find(path_or_id)
        except NotFoundError as error:
            raise SetupError(str(error)) from None
    last = store.last()
    if last is None:
        raise SetupError("this folder has no session; name one from: lull sessions --all")
    return last


def _format_of(output: Path | None) -> str:
    if output is None:
        return "md"
    suffix = output.suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise SetupError(f"cannot tell the format of {output}; end the name in .html or .md, or give --format")
    return suffix
