"""`lull sessions`: lists sessions."""

import json
import time
from pathlib import Path

from lull._cli.arguments import Parser
from lull._cli.main import DONE, printable
from lull._json import to_json
from lull_runtime.storage.session_list import list_sessions
from lull_runtime.storage.store import Store
from lull_runtime.system.paths import Paths


def run(argv: list[str]) -> int:
    parser = Parser(prog="lull sessions", description="List this folder's sessions, the last changed first.")
    parser.add_argument("--all", action="store_true", help="of every folder")
    parser.add_argument("--json", action="store_true", help="as one JSON array, with the state that extensions project")
    flags = parser.parse_all(argv)
    sessions = list_sessions(Store(Paths.locate().sessions, Path.cwd()), everywhere=flags.all)
    if flags.json:
        print(json.dumps(to_json(sessions), indent=1))
        return DONE
    for session in sessions:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.modified))
        title = session.error or " ".join((session.name or session.first_prompt).split())[:70]
        line = f"{session.id[:8]:8}  {when}  {session.messages:5} messages  {title}" + f"  ({session.cwd})" * flags.all
        print(printable(line).encode("utf-8", "replace").decode())
    if not sessions:
        print("No sessions yet." if flags.all else "No sessions in this folder; --all lists those of every folder.")
    return DONE
