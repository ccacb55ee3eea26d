"""Judges one call by the mode, the rules and what the user has allowed, and asks the user where they say so."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lull import Context, ExtensionAPI, LullError, ToolCallEvent, ToolError, one_line

from . import shell
from .patterns import pattern_for
from .places import GuardedPlaces, Target
from .rules import LISTS, Action, Rule, Rules

ALLOW_ONCE = "Allow once"
_MAX_RESOLVED_WORDS = 200  # of a command; past that, links are not followed
_MAX_WITHHELD_NOTES = 10
_MAX_SUGGESTED_RULE_LENGTH = 200
_GREP_LINE_NUMBER = re.compile(r"(?=([:-])\d+\1 )")  # what follows the file's name in a row of grep's result

Grant = Callable[[Action], bool]  # whether an answer "Allow for this session" covers the action


@dataclass(frozen=True)
class ApprovalNeed:
    """The verdict that the user must be asked, with the reason and the answers that make sense."""

    why: str = ""
    can_save: bool = True  # False where no allow rule would settle it
    broken_settings: bool = False  # only fixing the settings would


@dataclass(frozen=True)
class LastingAnswer:
    """What a yes for the session, or for always, would cover."""

    words: str
    rule: Rule | None  # None if no rule can say just that


class Policy:
    """The tool policy. `mode` returns the current permission mode."""

    def __init__(self, pi: ExtensionAPI, mode: Callable[[], str]) -> None:
        self._pi = pi
        self._mode = mode
        self._cwd = pi.context.cwd
        self._root = pi.context.work_root
        self._places = GuardedPlaces(self._root, *pi.lull_dirs)
        self._rules = Rules.load(pi, self._root)
        for problem in self._rules.problems:
            pi.context.ui.notify(problem[0].upper() + problem[1:], "warning")

    def judge(self, event: ToolCallEvent, ctx: Context) -> None:
        """Block the call, require approval for it, or let it pass."""
        try:
            self._judge(event, ctx)
        except ToolError as error:  # it names something that cannot be a path
            event.block(str(error))

    def without_guarded_matches(self, args: dict[str, Any], text: str) -> str:
        """Take the rows of secret and denied files out of grep's result, since a folder is approved as a whole."""
        search = Action.of_call("grep", args, self._cwd, read_only=True)
        if search.target is None or not os.path.isdir(search.target.real):
            return text
        user_approved = self._approval_need(search, "low") is not None
        reasons: dict[str, str | None] = {}  # why each name is withheld
        kept = []
        for row in text.split("\n"):
            # A name may itself look like the start of a row, so every way to read the row is judged.
            names = [row[: match.start()] for match in _GREP_LINE_NUMBER.finditer(row)]
            for name in names:
                if name not in reasons:
                    reasons[name] = self._why_withheld(name, user_approved)
            if not any(reasons[name] for name in names):
                kept.append(row)

        notes = []
        for name, why in reasons.items():
            if why and os.path.lexists(self._cwd / name):  # a name that is no file's may hold the file's text
                notes.append(f"[Matches in {name} are withheld: {why}.]")
        if any(reasons.values()) and not notes:
            notes = ["[Some matches are withheld by the user's permission rules.]"]
        return "\n".join(kept + notes[:_MAX_WITHHELD_NOTES])

    def describe_rules(self) -> list[str]:
        """The lines of `/permissions` that list the rules, this session's grants and the mistakes."""
        lists = {name: [rule.text for rule in self._rules.lists[name]] for name in LISTS}
        lists["this session"] = list(self._grants)
        lines = [f"{name}: {', '.join(texts)}" for name, texts in lists.items() if texts]
        return lines + self._rules.problems

    @property
    def _grants(self) -> dict[str, Grant]:
        grants: dict[str, Grant] = self._pi.memory.setdefault("grants", {})
        return grants

    def _judge(self, event: ToolCallEvent, ctx: Context) -> None:
        tool = self._pi.tool(event.name)
        read_only = tool is not None and tool.read_only
        is_shell = tool is not None and "shell" in tool.tags
        action = Action.of_call(event.name, event.args, self._cwd, read_only, is_shell)

        denying_rule = self._first_rule("deny", action)
        if denying_rule:
            event.block(f"the user's rule {denying_rule.text} denies it. Do not look for a way around that.")
            return
        if self._mode() == "read-only" and not action.read_only:
            why = "the session is read-only (--permissions read-only)."
            event.block(why)
            if not ctx.has_ui:
                self._report_refusal(event, ctx, why)
            return
        need = self._approval_need(action, tool.risk if tool else "high")
        if need:
            self._require_approval(event, ctx, action, need)

    def _why_withheld(self, name: str, user_approved: bool) -> str | None:
        if "\0" in name:
            return None
        action = Action("grep", read_only=True, kind="read", target=Target.as_written(self._cwd, name))
        if self._first_rule("deny", action):
            return "the user's rules deny reading it"
        if not user_approved and self._approval_need(action, "low"):
            return "to ask the user, grep or read that file itself"
        return None

    def _paths_in_command(self, action: Action) -> list[Target]:
        words = sorted(shell.possible_paths(action.command or ""))
        if len(words) > _MAX_RESOLVED_WORDS:
            return [Target.as_written(self._cwd, word) for word in words]
        return [Target.resolve(self._cwd, word) for word in words]

    def _first_rule(self, list_name: str, action: Action) -> Rule | None:
        """The first rule of "deny" or "ask" that may match. A `read` rule matches commands that name the file."""
        rules = self._rules.lists[list_name]
        named_files = []
        if action.kind == "bash" and any(rule.path and rule.kind == "read" for rule in rules):
            named_files = [target for target in self._paths_in_command(action) if os.path.lexists(target.real)]
        for rule in rules:
            if rule.may_match(action):
                return rule
            if rule.path and rule.kind == "read" and any(map(rule.path.may_match, named_files)):
                return rule
        return None

    def _approval_need(self, action: Action, risk: str) -> ApprovalNeed | None:
        """Why the user must be asked about an action that is not denied, or `None` if it may go ahead."""
        rules = self._rules
        if rules.doubt and (rules.doubt_covers_reads or not action.read_only):
            return ApprovalNeed(f"Asked because {rules.doubt}.", can_save=False, broken_settings=True)
        if self._mode() == "all":
            return None
        if any(covers(action) for covers in self._grants.values()):
            return None
        asking_rule = self._first_rule("ask", action)
        if asking_rule:
            return ApprovalNeed(f"Your rule {asking_rule.text} asks for this.", can_save=False)
        if any(self._allows(rule, action) for rule in rules.lists["allow"]):
            return None
        why_guarded = self._why_guarded(action)
        if why_guarded:
            return ApprovalNeed(why_guarded)
        return self._need_by_mode(action, risk)

    def _need_by_mode(self, action: Action, risk: str) -> ApprovalNeed | None:
        if action.read_only:
            return None
        if action.kind == "bash":
            return ApprovalNeed()
        edits_go_ahead = self._mode() == "edits"
        if action.kind == "edit" and action.target:
            if not action.target.real.is_relative_to(self._root):
                return ApprovalNeed("It is outside the project.")
            if edits_go_ahead:
                return None
        elif risk == "low" or (risk == "medium" and edits_go_ahead):
            return None
        return ApprovalNeed()

    def _why_guarded(self, action: Action) -> str | None:
        """Why the action asks first even where a broad rule, or the mode, would allow it."""
        if action.kind == "bash":
            for target in self._paths_in_command(action):
                if self._places.is_secret(target) or self._places.why_protected(target):
                    return f"It names {self._short_path(target)}."
            return None
        if action.target is None or action.tool in ("ls", "find"):
            return None
        if self._places.is_secret(action.target):
            return "It may hold secrets."
        if action.read_only:
            return None
        return self._places.why_protected(action.target)

    def _allows(self, rule: Rule, action: Action) -> bool:
        if not rule.surely_matches(action):
            return False
        if action.kind == "other" or rule.is_word_for_word(action):
            return True
        why_guarded = self._why_guarded(action)
        if why_guarded is None:
            return True
        if rule.path is None:
            return False
        # Only a rule that itself names the guarded place lifts the guard.
        on_rules_own_path = Action(action.tool, action.read_only, action.kind, rule.path.example)
        return self._why_guarded(on_rules_own_path) == why_guarded

    def _lasting_answer(self, action: Action) -> LastingAnswer:
        if action.kind == "bash" and action.command is not None:
            command = action.command.strip()
            prefix = shell.everyday_prefix(command)
            if prefix and not self._why_guarded(action):
                return LastingAnswer(f"{prefix} …", Rule(f"bash({prefix} *)", self._root))
            # As a rule, a command that ends in a star would be read as a prefix.
            if command.endswith("*") or not command or "\0" in command:
                return LastingAnswer("this command", None)
            return LastingAnswer("this command", Rule(f"bash({command})", self._root))
        if action.kind != "other" and action.target:
            verb = "reading" if action.read_only else "changing"
            place = "this folder" if os.path.isdir(action.target.real) else "this file"
            rule = Rule(f"{action.kind}({pattern_for(action.target.real)})", self._root)
            return LastingAnswer(f"{verb} {place}", rule)
        return LastingAnswer(action.tool, Rule(action.tool, self._root))

    def _require_approval(self, event: ToolCallEvent, ctx: Context, action: Action, need: ApprovalNeed) -> None:
        lasting = self._lasting_answer(action)
        rule = lasting.rule
        for_session = f"Allow for this session: {lasting.words}"
        always = f"Always allow: {lasting.words}"
        choices = [ALLOW_ONCE]
        if not need.broken_settings:
            choices.append(for_session)
        if rule and need.can_save:
            choices.append(always)
        advice = _how_to_allow(action, need, rule)

        def on_answer(choice: str | None) -> None:
            if choice is None and not ctx.has_ui:
                self._report_refusal(event, ctx, f"there is nobody to ask. {advice}")
            elif choice == always and rule:
                self._save(rule, ctx)
            elif choice == for_session and rule:
                self._grants[rule.text] = lambda other: self._allows(rule, other)
            elif choice == for_session:
                self._grants[f"bash({action.command})"] = lambda other: other == action

        event.require_approval(
            self._title(action),
            need.why,
            preview=self._preview(action),
            choices=choices,
            on_answer=on_answer,
            unanswered=advice,
        )

    def _save(self, rule: Rule, ctx: Context) -> None:
        self._rules.lists["allow"].append(rule)
        try:
            # Read afresh and from the user's file alone: another Lull may have added one, and a project's stay its own.
            saved = self._pi.read_settings("user").get("allow", [])
            if not isinstance(saved, list):
                saved = [saved]
            if rule.text not in saved:
                saved = [*saved, rule.text]
            self._pi.settings.save(allow=saved)
            ctx.ui.notify(f"Saved to your settings: allow {rule.text}")
        except LullError as error:
            ctx.ui.notify(f"{rule.text} is allowed for now, but was not saved: {error}", "warning")

    def _report_refusal(self, event: ToolCallEvent, ctx: Context, why: str) -> None:
        """Tell a user who has no terminal app, and so has not seen the call."""
        tool = self._pi.tool(event.name)
        subject = one_line(tool.subject(event.args), 80) if tool else ""
        call = f"{event.name} ({subject})" if subject else event.name
        ctx.ui.notify(f"Refused {call}: {why}", "warning")

    def _title(self, action: Action) -> str:
        if action.kind == "bash":
            return "Run this command?"
        if action.kind == "other" or action.target is None:
            return f"Allow {action.tool}?"
        path = self._short_path(action.target)
        if action.read_only:
            return f"Read {path}?"
        if os.path.lexists(action.target.real):
            return f"Change {path}?"
        return f"Create {path}?"

    def _preview(self, action: Action) -> str | None:
        """What the question shows. `None` leaves that to the tool, which has the diff of an edit."""
        if action.kind == "bash":
            return action.command
        if action.kind == "read" and action.target:
            return f"{action.tool} {self._short_path(action.target)}"
        return None

    def _short_path(self, target: Target) -> str:
        if target.real.is_relative_to(self._cwd):
            return str(target.real.relative_to(self._cwd))
        return str(target.real)


def _how_to_allow(action: Action, need: ApprovalNeed, rule: Rule | None) -> str:
    """Advice for when there is nobody to ask: the flag or the rule that would let the action go ahead."""
    if need.broken_settings:
        return f"{need.why} Fix that first; --permissions does not override it."
    mode = "edits" if action.kind == "edit" and not need.why else "all"
    advice = f"To allow it, start Lull with --permissions {mode}"
    if rule and need.can_save and len(rule.text) < _MAX_SUGGESTED_RULE_LENGTH:
        advice += f", or add {rule.text} to allow under [extensions.permissions] in the settings"
    return advice + "."
