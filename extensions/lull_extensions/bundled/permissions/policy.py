"""Judges one call by the mode, the rules and what the user has allowed."""

import asyncio
import os
from collections.abc import Callable
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from lull import AddedRules, Context, ExtensionAPI, ToolCallEvent, ToolError, ToolInfo, one_line

from .actions import Action, actions_of_call
from .allowances import Allowances
from .asking import ApprovalNeed, Question
from .destroying import Losses, losses_of
from .grep_filter import without_withheld_rows
from .guards import Guards
from .looking import only_looks
from .places import GuardedPlaces, Target
from .rules import Rule, Rules
from .sandboxing import Sandboxing, redirect

_FILE_TOOLS = ("read", "write", "edit", "apply_patch", "ls", "grep", "find")
_NO_REASON = ("", "false", "no", "none", "null")  # what models fill an optional argument with
_NOT_UNDERSTOOD = "Lull cannot parse it, so it cannot tell what it does."


class Undecided(Enum):
    """The verdict on a command that nothing allows and no rule asks about: the mode decides."""

    TO_THE_MODE = "to the mode"


class Policy:
    """The tool policy. `mode` returns the current permission mode, and `on_sandbox` is told whether one works."""

    def __init__(
        self,
        pi: ExtensionAPI,
        mode: Callable[[], str],
        on_sandbox: Callable[[bool], None],
        ctx: Context,
        rules: Rules | None = None,
    ) -> None:
        self._pi = pi
        self._mode = mode
        self._on_sandbox = on_sandbox
        self._cwd = ctx.cwd
        self._root = ctx.work_root
        self._places = GuardedPlaces(self._root, *pi.lull_dirs)
        self._rules = rules or Rules.load(pi, self._root)
        self._guards = Guards(self._places, self._rules, self._cwd)
        self._sandboxing = Sandboxing(pi, self._guards, self._rules, self._root)
        self.allowances = Allowances(pi, self._rules, self._guards, self._root)
        self._elsewhere: dict[Path, Policy] = {}  # for subagents, by their folder
        self._report_problems(self._rules.problems)

    def for_folder_of(self, ctx: Context) -> "Policy":
        """The policy for the session of `ctx`, which may be a subagent in a worktree."""
        if ctx.cwd == self._cwd:
            return self
        if ctx.cwd not in self._elsewhere:
            rules = self._rules.moved(self._root, ctx.work_root)
            self._elsewhere[ctx.cwd] = Policy(self._pi, self._mode, self._on_sandbox, ctx, rules)
        return self._elsewhere[ctx.cwd]

    def announce_change(self) -> None:
        """Have the calls that wait for an answer judged again, in every folder."""
        for policy in (self, *self._elsewhere.values()):
            policy.allowances.announce_change()

    def forget_project(self) -> None:
        """Forget what the user has allowed for this project."""
        self.allowances.forget_project()
        self._elsewhere.clear()

    async def judge(self, event: ToolCallEvent, ctx: Context) -> None:
        """Block the call, require approval for it, confine it to the sandbox, or let it pass."""
        tool = self._pi.tool(event.name)
        try:
            actions = actions_of_call(event.name, event.args, tool, self._cwd)
        except ToolError as error:  # it names something that cannot be a path
            event.block(str(error))
            return
        if await self._refuse(event, ctx, actions):
            return
        if not actions[0].read_only:
            await self._find_hooks(ctx)

        if actions[0].kind == "bash":
            verdicts = {actions[0]: await self._judge_command(event, ctx, actions[0], tool)}
        else:
            actions = await self._follow_into_sandbox(event, actions, tool)
            risk = tool.risk if tool else "high"
            verdicts = {action: self._need(action, risk) for action in actions}
            if event.name == "grep" and (why_withheld := self._file_filter(event.args, tool)):
                event.withhold_files(why_withheld)
        needs = {action: need for action, need in verdicts.items() if need}
        if needs:
            self._ask(event, ctx, needs)

    def only_looks(self, command: str) -> bool:
        """Whether every part of the command surely only looks."""
        return _only_looks(Action("bash", False, self._cwd, "bash", command=command))

    def add_rules(self, rules: AddedRules) -> None:
        """Take the deny and ask rules that another extension has read from a file of its own."""
        known = len(self._rules.problems)
        self._rules.replace_source(rules["source"], {"deny": rules["deny"], "ask": rules["ask"]}, self._root)
        self._report_problems(self._rules.problems[known:])

    def describe_rules(self) -> list[str]:
        """The lines of `/permissions` that list the rules, this session's grants and the mistakes."""
        allowing = self._rules.lists["allow"]
        lists = {
            **self._rules.lists,
            "allow": [rule for rule in allowing if not self.allowances.is_of_project(rule)],
            "this project": [rule for rule in allowing if self.allowances.is_of_project(rule)],
            "this session": self.allowances.grants,
        }
        lines = [f"{name}: {', '.join(rule.text for rule in rules)}" for name, rules in lists.items() if rules]
        return lines + self._rules.problems

    def without_guarded_rows(self, args: dict[str, Any], text: str) -> str:
        """Take the rows of secret and denied files out of the result of a tool that replaces `grep`."""
        why_withheld = self._file_filter(args, self._pi.tool("grep"))
        return without_withheld_rows(text, self._cwd, why_withheld) if why_withheld else text

    def _file_filter(self, args: dict[str, Any], tool: ToolInfo | None) -> Callable[[Path], str | None] | None:
        """What keeps secret and denied files out of the search of a folder, which is approved as a whole."""
        search = actions_of_call("grep", args, tool, self._cwd)[0]
        if search.target is None or not os.path.isdir(search.target.real):
            return None
        user_approves = self._need(search, "low") is not None

        def why_withheld(path: Path) -> str | None:
            action = Action("grep", True, self._cwd, "read", Target.as_written(self._cwd, str(path)))
            if self._rules.first_match("deny", action):
                return "the user's rules deny reading it"
            if not user_approves and self._need(action, "low"):
                return "to ask the user, grep or read that file itself"
            return None

        return why_withheld

    def _ask(self, event: ToolCallEvent, ctx: Context, needs: dict[Action, ApprovalNeed]) -> None:
        """Put one question for all the actions, worded for the gravest."""

        def gravity(action: Action) -> tuple[bool, bool]:
            """First comes one that no rule could allow, then one that has a reason of its own."""
            return not needs[action].can_save, bool(needs[action].why)

        gravest = max(needs, key=gravity)
        others = [action for action in needs if action != gravest]
        tool = self._pi.tool(event.name)
        question = Question([gravest, *others], needs[gravest], self._mode(), self.allowances, self._guards, ctx, tool)
        question.put(event, partial(self._report_refusal, event, ctx))

    async def _refuse(self, event: ToolCallEvent, ctx: Context, actions: list[Action]) -> bool:
        """Block what a rule denies or the mode forbids. Returns whether the call was blocked."""
        for action in actions:
            rule = await self._denying_rule(action)
            if rule:
                event.block(
                    f"the user's rule {rule.text} denies it. Do not look for a way around that.",
                    shown=f"The rule {rule.text} denies it.",
                )
                if not ctx.has_ui:
                    self._report_refusal(event, ctx, f"the rule {rule.text} denies it.")
                return True
        if self._mode() != "read-only" or actions[0].read_only:
            return False
        why = "the session is read-only (--permissions read-only)."
        event.block(why, shown="The mode is read-only; /permissions changes it.")
        if not ctx.has_ui:
            self._report_refusal(event, ctx, why)
        return True

    async def _denying_rule(self, action: Action) -> Rule | None:
        if not self._rules.lists["deny"]:
            return None
        # In a thread, as a command's wildcards are looked up on the disk.
        return await asyncio.to_thread(self._rules.first_match, "deny", action)

    async def _find_hooks(self, ctx: Context) -> None:
        """Find git's hooks anew once in each run, since an install may set them up."""
        done = ctx.run.data if ctx.run else {}
        if self._mode() != "all" and "hooks" not in done:
            await self._places.find_hooks()
            done["hooks"] = True

    async def _follow_into_sandbox(
        self, event: ToolCallEvent, actions: list[Action], tool: ToolInfo | None
    ) -> list[Action]:
        """Point a file tool at the `/tmp` that commands see. Returns the actions whose paths are not there."""
        if tool is None or tool.extension or tool.name not in _FILE_TOOLS:
            return actions
        paths = tool.written_paths(event.args) or [str(event.args.get("path"))]
        elsewhere = []
        for action, path in zip(actions, paths, strict=True):
            real = await self._place_in_sandbox(action, path)
            if real:
                redirect(event, path, real)
            else:
                elsewhere.append(action)
        return elsewhere

    async def _place_in_sandbox(self, action: Action, path: str) -> Path | None:
        if not os.path.isabs(path) or self._rules.doubt or self._rules.first_match("ask", action):
            return None
        if self._guards.why_guarded(action):
            return None
        if self._mode() != "auto" and not await self._sandboxing.is_planning():
            return None
        return await self._sandboxing.real_place(Path(os.path.normpath(path)), changes=not action.read_only)

    async def _judge_command(
        self, event: ToolCallEvent, ctx: Context, action: Action, tool: ToolInfo | None
    ) -> ApprovalNeed | None:
        """Why a command asks. If it goes unasked only because of the sandbox, it is confined to that."""
        mode = self._mode()
        if mode == "all":
            return self._need_by_doubt(action)
        if self._rules.lists["ask"] or self.allowances.rules or self.allowances.grants:
            verdict = await asyncio.to_thread(self._verdict_of_rules, action, mode)  # matching may look at the disk
        else:
            verdict = self._verdict_of_rules(action, mode)
        if not isinstance(verdict, Undecided):
            return verdict
        is_planning = mode != "ask" and await self._sandboxing.is_planning()
        can_confine = tool is not None and "sandboxed" in tool.tags
        if not (mode == "auto" or is_planning) or not can_confine:
            why = await asyncio.to_thread(self._why_unsure, action)
            return ApprovalNeed(why or "")

        has_sandbox = await self._sandboxing.is_working()
        self._on_sandbox(has_sandbox)
        if not has_sandbox:
            why = await asyncio.to_thread(self._why_unsure, action)
            if why:
                return ApprovalNeed(why)
            if _only_looks(action):
                return None
            return ApprovalNeed("There is no working sandbox, and it may do more than look.", lacks_sandbox=True)

        why = await self._why_not_in_sandbox(action, event.args.get("outside_sandbox"), is_planning)
        if why:
            return ApprovalNeed(why, leaves_sandbox=not is_planning)
        event.confine(await self._sandboxing.confinement(ctx))
        return None

    async def _why_not_in_sandbox(self, action: Action, reason: object, is_read_only: bool) -> str | None:
        """Why a command asks although the sandbox works. `reason` is the model's, for running it outside."""
        wants_out = isinstance(reason, str) and reason.strip().lower() not in _NO_REASON
        if wants_out and not is_read_only:  # in plan mode no answer could let it out
            return f"The agent's reason: {one_line(str(reason), 300)}"
        why, losses = await asyncio.to_thread(self._examine, action)
        if losses is None or is_read_only:
            return why
        return await self._sandboxing.why_beyond_undo(losses)

    def _examine(self, action: Action) -> tuple[str, None] | tuple[None, Losses]:
        """Why a command asks whatever it would destroy, or else what it would destroy. It looks at the disk."""
        if not action.script.is_understood:
            return _NOT_UNDERSTOOD, None
        why = self._guards.why_guarded_in_sandbox(action)
        if why:
            return why, None
        return None, losses_of(action.script, self._root)

    def _why_unsure(self, action: Action) -> str | None:
        """Why a command asks if no sandbox is around it, apart from the mode."""
        return self._guards.why_guarded(action) if action.script.is_understood else _NOT_UNDERSTOOD

    def _need_by_doubt(self, action: Action) -> ApprovalNeed | None:
        """The need to ask because the settings have a mistake that may have been meant to forbid the action."""
        rules = self._rules
        if rules.doubt and (rules.doubt_covers_reads or not action.read_only):
            return ApprovalNeed(f"Asked because {rules.doubt}.", can_save=False, broken_settings=True)
        return None

    def _verdict_of_rules(self, action: Action, mode: str) -> ApprovalNeed | Undecided | None:
        """What the rules and the user's earlier answers say about an action that is not denied. `None` allows it."""
        doubt = self._need_by_doubt(action)
        if doubt or mode == "all":
            return doubt
        covers = partial(self.allowances.covers, action=action, looking_is_free=mode == "auto")
        if covers(self.allowances.grants):
            return None
        asking_rule = self._rules.first_match("ask", action)
        if asking_rule:
            return ApprovalNeed(f"Your rule {asking_rule.text} asks for this.", can_save=False)
        return None if covers(self.allowances.rules) else Undecided.TO_THE_MODE

    def _need(self, action: Action, risk: str) -> ApprovalNeed | None:
        """Why an action that is no command asks, or `None` if it may go ahead."""
        mode = self._mode()
        verdict = self._verdict_of_rules(action, mode)
        if not isinstance(verdict, Undecided):
            return verdict
        why_guarded = self._guards.why_guarded(action)
        if why_guarded:
            return ApprovalNeed(why_guarded)
        if action.host:
            return ApprovalNeed()
        if action.read_only:
            return None
        edits_go_ahead = mode in ("edits", "auto")
        if action.kind == "edit" and action.target:
            if not action.target.real.is_relative_to(self._root):
                return ApprovalNeed("It is outside the project.")
            if edits_go_ahead:
                return None
        elif risk == "low" or (risk == "medium" and edits_go_ahead):
            return None
        return ApprovalNeed()

    def _report_problems(self, problems: list[str]) -> None:
        for problem in problems:
            self._pi.context.ui.notify(problem[0].upper() + problem[1:], "warning")

    def _report_refusal(self, event: ToolCallEvent, ctx: Context, why: str) -> None:
        """Tell a user who has no terminal app, and so has not seen the call."""
        tool = self._pi.tool(event.name)
        subject = one_line(tool.subject(event.args), 80) if tool else ""
        call = f"{event.name} ({subject})" if subject else event.name
        ctx.ui.notify(f"Refused {call}: {why}", "warning")


def _only_looks(action: Action) -> bool:
    return action.script.is_understood and all(map(only_looks, action.script.written))
