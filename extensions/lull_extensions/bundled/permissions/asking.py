"""Words the question about a call, and remembers the user's answer."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lull import Context, LullError, ToolCallEvent, ToolInfo, one_line

from .actions import Action
from .allowances import Allowances
from .destroying import is_destructive
from .guards import Guards
from .parts import Part
from .patterns import pattern_for
from .prefixes import plain_words, suggested_prefix
from .rules import Rule

ALLOW_ONCE = "Allow once"
_MAX_SUGGESTED_RULE_LENGTH = 200
_LONGEST_CALL_IN_TITLE = 64


@dataclass(frozen=True)
class ApprovalNeed:
    """The verdict that the user must be asked, with the reason and the answers that make sense."""

    why: str = ""  # empty if only the mode asks
    can_save: bool = True  # False where no allow rule would settle it
    broken_settings: bool = False  # only fixing the settings would
    lacks_sandbox: bool = False  # only the mode asks, as there is no sandbox to run it in
    leaves_sandbox: bool = False  # without the question, a command would run in the sandbox


@dataclass(frozen=True)
class LastingAnswer:
    """What a yes for the session, or for always, would cover."""

    words: str
    rules: list[Rule]
    can_save: bool = True  # False if no text of a rule can say just that


class Question:
    """The question about a call, of which `actions` need the user's approval."""

    def __init__(
        self,
        actions: Sequence[Action],
        need: ApprovalNeed,
        mode: str,
        allowances: Allowances,
        guards: Guards,
        ctx: Context,
        tool: ToolInfo | None,
    ) -> None:
        self._actions = actions
        self._action = actions[0]
        self._need = need
        self._mode = mode
        self._allowances = allowances
        self._guards = guards
        self._ctx = ctx
        self._root = ctx.work_root
        self._labelled_tool = tool if tool and tool.label != tool.name else None
        self._parts = self._parts_for_prefixes()
        self._lasting = self._lasting_answer()

    def put(self, event: ToolCallEvent, report_refusal: Callable[[str], None]) -> None:
        """Require the approval. `report_refusal` tells a user who cannot be asked."""
        advice = self._how_to_allow()

        def on_answer(choice: str | None) -> None:
            if choice is None and not self._ctx.has_ui:
                report_refusal(f"there is nobody to ask. {advice}")
            elif choice is not None:
                self._choices()[choice]()

        event.require_approval(
            self._title(event),
            self._need.why,
            preview=self._preview(event),
            preview_kind="command" if self._action.kind == "bash" else "text",
            choices=list(self._choices()),
            on_answer=on_answer,
            unanswered=advice,
            prefix="\n".join(map(_editable_prefix, self._parts)) if self._parts else None,
            on_prefix=self._take_prefixes if self._parts else None,
            outdated=self._allowances.changed,
            waivable=not self._need.why or self._need.lacks_sandbox,
        )

    def _choices(self) -> dict[str, Callable[[], None]]:
        """Each way to say yes, and what it does beside letting the call run."""
        allowances = self._allowances
        words = self._lasting.words
        choices: dict[str, Callable[[], None]] = {}
        if not self._action.host or self._need.why:  # a host is asked about once
            choices[ALLOW_ONCE] = lambda: None
        if not self._need.broken_settings:
            choices[f"Allow for this session: {words}"] = lambda: allowances.allow_for_session(self._lasting.rules)
        if self._lasting.can_save and self._need.can_save:
            choices[f"Always allow: {words}"] = lambda: self._save(allowances.allow_everywhere, "to your settings")
            choices[f"Always, in this project: {words}"] = lambda: self._save(
                allowances.allow_in_project, "for this project"
            )
        return choices

    def _save(self, save: Callable[[list[Rule]], None], where: str) -> None:
        texts = ", ".join(rule.text for rule in self._lasting.rules)
        try:
            save(self._lasting.rules)
        except LullError as error:
            self._ctx.ui.notify(f"{texts} is allowed for now, but was not saved: {error}", "warning")
        else:
            self._ctx.ui.notify(f"Saved {where}: allow {texts}")

    def _parts_for_prefixes(self) -> list[Part]:
        """The parts of the command that lack a rule. There are none if prefixes could not cover the command."""
        action = self._action
        if action.kind != "bash" or self._need.broken_settings or not action.script.is_understood:
            return []
        rules = self._allowances.rules if self._need.can_save else self._allowances.grants
        parts = self._allowances.uncovered_parts(rules, action, looking_is_free=self._mode == "auto")
        parts = parts or self._allowances.uncovered_parts(rules, action, looking_is_free=False)
        if not all(map(plain_words, parts)) or self._guards.why_guarded(action):
            return []
        return parts

    def _lasting_answer(self) -> LastingAnswer:
        action = self._action
        if action.kind == "bash":
            prefixes = [suggested_prefix(plain_words(part) or []) or "" for part in self._parts]
            if prefixes and all(prefixes) and not any(map(is_destructive, self._parts)):
                return self._for_prefixes(prefixes)
            command = (action.command or "").strip()
            # In the settings, a command that ends in a star would be read as a prefix.
            can_save = bool(command) and not command.endswith("*") and "\0" not in command
            return LastingAnswer("this command", [Rule.for_command(command, self._root)], can_save)
        if action.host:
            rule = Rule(f"web_fetch({action.host})", self._root)
            return LastingAnswer(action.host, [rule])
        targets = [one.target for one in self._actions if one.target]
        if action.kind == "other" or not targets:
            words = f'"{one_line(self._labelled_tool.label)}"' if self._labelled_tool else action.tool
            return LastingAnswer(words, [Rule(action.tool, self._root)])
        place = "this folder" if os.path.isdir(targets[0].real) else "this file"
        if len(targets) > 1:
            place = f"these {len(targets)} files"
        verb = "reading" if action.read_only else "changing"
        rules = [Rule(f"{action.kind}({pattern_for(target.real)})", self._root) for target in targets]
        return LastingAnswer(f"{verb} {place}", rules)

    def _for_prefixes(self, prefixes: Sequence[str]) -> LastingAnswer:
        distinct = list(dict.fromkeys(prefixes))
        rules = [Rule(f"bash({prefix} *)", self._root) for prefix in distinct]
        return LastingAnswer(", ".join(f"{prefix} …" for prefix in distinct), rules)

    def _take_prefixes(self, text: str) -> list[str]:
        """Let the lasting choices cover the prefixes that the user typed. Raises ValueError."""
        prefixes = [line.strip().removesuffix("…").removesuffix("*").rstrip(": ") for line in text.splitlines()]
        lasting = self._for_prefixes([prefix for prefix in prefixes if prefix])
        if not lasting.rules:
            raise ValueError("it is empty")
        for rule in lasting.rules:
            if not any(map(rule.covers_part, self._action.script.written)):
                raise ValueError(f"{rule.text} does not cover this command")
        self._lasting = lasting
        return list(self._choices())

    def _title(self, event: ToolCallEvent) -> str:
        action = self._action
        if action.kind == "bash":
            return "Run this command outside the sandbox?" if self._need.leaves_sandbox else "Run this command?"
        if action.host:
            return f"Fetch from {action.host}?"
        if action.kind == "other" or action.target is None:
            return f"Allow {self._name_of_call(event)}?"
        path = self._guards.short_path(action.target)
        if len(self._actions) > 1:
            return f"Change {path} and {len(self._actions) - 1} more?"
        if action.read_only:
            return f"Read {path}?"
        if os.path.lexists(action.target.real):
            return f"Change {path}?"
        return f"Create {path}?"

    def _name_of_call(self, event: ToolCallEvent) -> str:
        """The tool's name or, if it has a label, the words that the transcript has for the call."""
        tool = self._labelled_tool
        if tool is None:
            return self._action.tool
        words = one_line(f"{tool.label} {tool.subject(event.args)}", _LONGEST_CALL_IN_TITLE)
        return f'"{words}"'

    def _preview(self, event: ToolCallEvent) -> str | None:
        """What the question shows. `None` leaves that to the tool, which has the diff of an edit."""
        action = self._action
        if action.kind == "bash":
            return action.command
        if action.host:
            return str(event.args["url"])
        if action.kind == "read" and action.target:
            return f"{action.tool} {self._guards.short_path(action.target)}"
        return None

    def _how_to_allow(self) -> str:
        """Advice for when there is nobody to ask: the flag or the rule that would let the call go ahead."""
        need = self._need
        if need.broken_settings:
            return f"{need.why} Fix that first; --permissions does not override it."
        flag = "--permissions all"
        if self._action.kind == "edit" and not need.why:
            flag = "--permissions edits or --permissions auto"
        elif self._action.kind == "bash" and not need.why and self._mode != "auto":
            flag = "--permissions auto, which runs commands in a sandbox, or with --permissions all"
        advice = f"{one_line(need.why, 300)} To allow it, start Lull with {flag}".strip()
        texts = " and ".join(rule.text for rule in self._lasting.rules)
        if self._lasting.can_save and need.can_save and len(texts) < _MAX_SUGGESTED_RULE_LENGTH:
            advice += f", or add {texts} to allow under [extensions.permissions] in the settings"
        return advice + "."


def _editable_prefix(part: Part) -> str:
    words = plain_words(part) or []
    return suggested_prefix(words) or shlex.join(words).partition("\n")[0]
