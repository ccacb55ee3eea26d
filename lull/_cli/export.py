"""`lull export`: writes a session's current branch as Markdown or as one HTML page."""

import sys
from pathlib import Path

from lull._cli.arguments import Parser
from lull._cli.main import DONE, complain, printable
from lull_runtime.config.settings_file import SettingsFile
from lull_runtime.errors import NotFoundError, SetupError
from lull_runtime.export import to_html, to_markdown
from lull_runtime.providers.catalog import Catalog
from lull_runtime.storage.redaction import Redactor
from lull_runtime.storage.store import Store
from lull_runtime.system import files
from lull_runtime.system.paths import Paths


def run(argv: list[str]) -> int:
    parser = Parser(prog="lull export", description="Write a session's current branch as Markdown or HTML.")
    parser.add_argument("session", nargs="?", metavar="PATH|ID", help="default: this folder's last session")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a .md or .html file; default: standard output"
    )
    parser.add_argument("--format", choices=("md", "html"), help="default: as the file's name says, else md")
    flags = parser.parse_all(argv)
    paths, output = Paths.locate(), flags.output
    store = Store(paths.sessions, Path.cwd())
    try:
        path = store.find(flags.session) if flags.session else next(iter(store.files()), None)
    except NotFoundError as error:
        raise SetupError(str(error)) from None
    if path is None:
        raise SetupError("this folder has no session; name one from: lull sessions --all")
    kind = flags.format or (output.suffix.lower()[1:] if output else "md")
    if kind not in ("md", "html"):
        raise SetupError(f"cannot tell the format of {output}; end the name in .html or .md, or give --format")
    if output and output.exists():
        raise SetupError(f"{output} exists; choose another name, or delete it first")
    log = store.read(path)
    for problem in log.problems:
        complain(problem)
    keys = Catalog(SettingsFile(paths, Path.cwd()).load(), paths).secrets
    text = Redactor(keys).text((to_html if kind == "html" else to_markdown)(log.branch, log.name or "Lull session"))
    if output:
        files.write_whole(output, text.encode("utf-8", "replace"))
    else:
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode("utf-8", "replace"))
    return DONE
