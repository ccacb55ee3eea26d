"""`/review`: a child session that can only read looks at the changes, and reports to the user."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from lull import ExtensionAPI, IdleContext, LullError, QuietGit, code_block, counted, escape_name, is_secret_path

MAX_FILES_LISTED = 300
MAX_DIFFS = 100
MAX_DIFF_CHARACTERS = 200_000
TOOLS = ("read", "grep", "find", "ls")
INSTRUCTIONS = """\
You review someone else's changes. You can only read, and cannot ask questions.
Look for what would make the author change the code: bugs, missed cases and callers, security holes, lost data, and \
tests that are missing or prove nothing. Read the code around a change before you judge it. Leave out matters of taste.
List your findings, the gravest first, each with path:line, what goes wrong and when. If there are none, say so. \
Write plain text, without Markdown."""
_DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=dirty")


@dataclass(frozen=True)
class Changes:
    """How the files on disk differ from a commit."""

    git: QuietGit
    base: str
    states: dict[str, str]  # "changed", "deleted" or "untracked", by path from the repository's root

    def diff_of(self, name: str) -> str:
        """The unified diff of one file."""
        if self.states[name] == "untracked":
            output = self.git.run(*_DIFF, "--no-index", "--", os.devnull, name, ok_statuses=(0, 1))
        else:
            output = self.git.run(*_DIFF, self.base, "--", name)
        return output.decode(errors="replace")


async def review_changes(pi: ExtensionAPI, ctx: IdleContext, ref: str) -> str:
    """Review what is uncommitted or, with `ref`, all since the branch left it. Returns the report."""
    what = f"the changes since {ref}" if ref else "the uncommitted changes"
    changes = await asyncio.to_thread(_find_changes, ctx.project_root, ref)
    if not changes.states:
        hint = "" if ref else " To review commits, name where they start, as in /review main."
        return f"There is nothing to review in {what}.{hint}"

    tools = [tool.name for tool in pi.active_tools() if tool.name in TOOLS and tool.read_only]
    ctx.ui.set_status("review", f"reviewing {counted(len(changes.states), 'file')}")
    try:
        prompt = await _prompt(ctx, what, changes, can_check="grep" in tools)
        async with ctx.child_session(instructions=INSTRUCTIONS, tools=tools, name="the reviewer") as child:
            result = await child.prompt(prompt)
    finally:
        pi.context.ui.set_status("review", None)  # `ctx` is stale once the callback is cancelled
    report = result.text.strip()
    if result.outcome != "done" or not report:
        raise LullError(f"the review did not finish: {result.error or 'there was no report'}")
    await pi.send_message(f"The user had {what} reviewed, and has read this report:\n\n{report}", display=False)
    return f"**Review of {what}**\n\n{report}"


def _find_changes(root: Path, ref: str) -> Changes:
    if not os.path.exists(root / ".git"):
        raise LullError(f"/review needs a git repository, and {root} is none")
    git = QuietGit(root, {"GIT_LITERAL_PATHSPECS": "1"}, {"core.quotePath": "false", "diff.autoRefreshIndex": "false"})
    git.turn_filters_off()
    base = _base(git, ref)
    # Unlike the list of names, the counts leave out a file that was only touched.
    counts = git.paths(*_DIFF, "--numstat", "-z", base, "--")
    names = [row.split("\t", 2)[2] for row in counts]
    states = {name: "changed" if os.path.lexists(root / name) else "deleted" for name in names}
    untracked = git.paths("ls-files", "--others", "--exclude-standard", "-z")
    return Changes(git, base, states | dict.fromkeys(untracked, "untracked"))


def _base(git: QuietGit, ref: str) -> str:
    """The commit to compare with: HEAD, or the last one that it shares with `ref`."""
    find = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref or 'HEAD'}^{{commit}}")
    commit = git.run(*find, ok_statuses=(0, 1)).decode().strip()
    if not ref:  # before the first commit, everything is compared with the empty tree
        return commit or git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    if not commit:
        raise LullError(f'"{ref}" is no branch, tag or commit of this repository; use /review or /review REF')
    return git.run("merge-base", commit, "HEAD", ok_statuses=(0, 1)).decode().strip() or commit


async def _prompt(ctx: IdleContext, what: str, changes: Changes, *, can_check: bool) -> str:
    """List the files, and add the diffs that may be read and fit into about a third of the window."""
    room = min(MAX_DIFF_CHARACTERS, ctx.context_usage().window)
    listed = []
    diffs: list[str] = []
    for name, state in list(changes.states.items())[:MAX_FILES_LISTED]:
        diff = ""
        if len(diffs) < MAX_DIFFS and await _may_show(ctx, ctx.project_root / name, room, can_check):
            diff = await asyncio.to_thread(changes.diff_of, name)
        if diff and len(diff) <= room:
            room -= len(diff)
            diffs.append(diff)
            listed.append(f"- {escape_name(name)} ({state})")
        else:
            listed.append(f"- {escape_name(name)} ({state}; its diff is left out)")
    unlisted = len(changes.states) - len(listed)
    if unlisted:
        listed.append(f"- and {unlisted:,} more")
    if len(diffs) < len(changes.states):
        left_out = counted(len(changes.states) - len(diffs), "file")
        ctx.ui.notify(f"The reviewer is not given the diff of {left_out}: too large, secret or denied.", "warning")
    opening = f"Review {what}. Paths start at {ctx.project_root}."
    return "\n\n".join([opening, "\n".join(listed), code_block("".join(diffs).rstrip("\n"), "diff")])


async def _may_show(ctx: IdleContext, path: Path, room: int, can_check: bool) -> bool:
    """Whether the file is no secret, and the user's rules let the agent search it."""
    if is_secret_path(path) or room <= 0:
        return False
    if not can_check:
        return True
    result = await ctx.call_tool("grep", {"pattern": "^", "path": str(path), "limit": 1})
    return not result.is_error or not os.path.lexists(path)
