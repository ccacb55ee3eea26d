"""`lull sessions`: lists the stored sessions."""

import json
import shutil
import sys
import time
from pathlib import Path

from lull._cli.arguments import Parser, current_folder
from lull._json import to_json
from lull._process.console import DONE, print_line
from lull_runtime.storage.live_sessions import live_sessions
from lull_runtime.storage.session_list import SessionInfo, list_sessions, with_running
from lull_runtime.storage.store import Store
from lull_runtime.storage.voided import without_void_state
from lull_runtime.system.paths import Paths, copies_in_worktrees
from lull_runtime.system.safe_text import one_line

TITLE_CHARS = 70
FEWEST_TITLE_CHARS = 24


def run(argv: list[str]) -> int:
    """Run the subcommand with the arguments after its name, and return the exit status."""
    parser = Parser(prog="lull sessions", description="List this folder's sessions, the last changed first.")
    parser.add_argument("--all", action="store_true", help="of every folder")
    parser.add_argument("--json", action="store_true", help="as one JSON array, with the state that extensions project")
    flags = parser.parse_all(argv)

    paths = Paths.locate()
    folder = current_folder()
    folders = [folder]
    if not flags.all:
        folders += copies_in_worktrees(folder, paths.data)
    running = [session for session in live_sessions(paths.live) if flags.all or Path(session.cwd) in folders]
    stored = [info for one in folders for info in list_sessions(Store(paths.sessions, one), everywhere=flags.all)]
    stored.sort(key=lambda session: session.modified, reverse=True)
    stored = without_void_state(stored, paths)
    sessions = with_running(stored, [one for one in running if one.path or one.detached], add_unlisted=True)
    if flags.json:
        print(json.dumps(to_json(sessions), indent=1))
    elif sessions:
        for session in sessions:
            print_line(_describe(session, with_folder=flags.all or Path(session.cwd) in folders[1:]))
    elif flags.all:
        print_line("No sessions yet.")
    else:
        print_line("No sessions in this folder; --all lists those of every folder.")
    return DONE


def _describe(session: SessionInfo, *, with_folder: bool) -> str:
    changed = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.modified))
    noun = "message" if session.messages == 1 else "messages"
    before = f"{session.id[:8]:8}  {changed}  {session.messages:5} {noun:8}  "
    after = ""
    if session.status != "closed":
        after += f"  [{session.status}]"
    if session.check_result:
        after += f"  [{session.check_result}]"
    if with_folder:
        after += f"  ({session.cwd})"
    room = TITLE_CHARS
    if sys.stdout.isatty():  # there, a session should keep to one row
        room = max(shutil.get_terminal_size().columns - len(before) - len(after), FEWEST_TITLE_CHARS)
    title = session.error or one_line(session.name or session.first_prompt, room)
    return f"{before}{title}{after}"
