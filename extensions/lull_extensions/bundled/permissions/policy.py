"""Judges one call by the mode, the rules and what the user has allowed, and puts the question."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lull import Context, ExtensionAPI, LullError, ToolCallEvent, ToolError, ToolInfo

from . import MODES, shell
from .places import Places, Target, literal
from .rules import LISTS, Call, Rule, Rules

ONCE = "Allow once"
_SECRET = "It may hold secrets."
_MOST_MENTIONS = 200  # words of a command that are looked up on the disk
_ROW_NUMBER = re.compile(r"(?=([:-])\d+\1 )")


@dataclass(frozen=True)
class Question:
    why: str = ""
    can_save: bool = True  # False where no allow rule would settle it
    in_doubt: bool = False  # only mending the settings would


class Policy:
    def __init__(self, pi: ExtensionAPI, mode: Callable[[], str]) -> None:
        self._pi, self._mode = pi, mode
        self._cwd, self._root = pi.context.cwd, pi.context.work_root
        self._places = Places(self._root, *pi.lull_dirs)
        self._rules = Rules.load(pi, self._root)
        for problem in self._rules.problems:
            pi.context.ui.notify(problem[0].upper() + problem[1:], "warning")

    def judge(self, event: ToolCallEvent, ctx: Context) -> None:
        tool = self._pi.tool(event.name)
        read_only, is_shell = bool(tool and tool.read_only), bool(tool and "shell" in tool.tags)
        try:
            self._judge(event, ctx, Call.of(event.name, event.args, self._cwd, read_only, is_shell), tool)
        except ToolError as error:  # it names something that cannot be a path
            event.block(str(error))

    def _judge(self, event: ToolCallEvent, ctx: Context, call: Call, tool: ToolInfo | None) -> None:
        if rule := self._first("deny", call):
            event.block(f"the user's rule {rule.text} denies it. Do not look for a way around that.")
        elif self._mode() == "read-only" and not call.read_only:
            event.block(why := "the session is read-only (--permissions read-only).")
            if not ctx.has_ui:
                ctx.ui.notify(f"Refused {self._subject(call)}: {why}", "warning")
        elif question := self._question(call, tool.risk if tool else "high"):
            self._ask(event, ctx, call, question)

    def without_guarded_matches(self, args: dict[str, Any], text: str) -> str:
        """A search of a folder passes the gate as a whole, so each file in its result is judged here."""
        searched = Call.of("grep", args, self._cwd, read_only=True)
        if searched.target is None or not os.path.isdir(searched.target.real):
            return text
        approved = self._question(searched, "low") is not None
        verdicts: dict[str, str | None] = {}
        kept = []
        for row in text.split("\n"):
            # A name may itself look like the start of a row, so every way to read the row is judged.
            names = [row[: found.start()] for found in _ROW_NUMBER.finditer(row)]
            for name in names:
                if name not in verdicts:
                    verdicts[name] = self._withheld(name, approved)
            if not any(verdicts[name] for name in names):
                kept.append(row)
        notes = [
            f"[Matches in {name} are withheld: {why}.]"
            for name, why in verdicts.items()
            if why and os.path.lexists(self._cwd / name)  # another reading of a row holds the file's text
        ]
        if any(verdicts.values()) and not notes:
            notes = ["[Some matches are withheld by the user's permission rules.]"]
        return "\n".join([*kept, *notes[:10]])

    def describe(self) -> str:
        lines = [f"{'●' if name == self._mode() else '○'} {name:<10} {meaning}" for name, meaning in MODES.items()]
        lists = {name: [rule.text for rule in self._rules.lists[name]] for name in LISTS}
        lists["this session"] = list(self._grants)
        lines += [f"{name}: {', '.join(texts)}" for name, texts in lists.items() if texts]
        settings = self._pi.lull_dirs[0] / "settings.toml"
        way = f"/permissions MODE changes the mode. Rules go under [extensions.permissions] in {settings}."
        return "\n".join([f"The mode is {self._mode()}.", *lines, *self._rules.problems, way])

    @property
    def _grants(self) -> dict[str, Callable[[Call], bool]]:
        grants: dict[str, Callable[[Call], bool]] = self._pi.memory.setdefault("grants", {})
        return grants

    def _withheld(self, name: str, approved: bool) -> str | None:
        if "\0" in name:
            return None
        call = Call("grep", True, "read", Target.found(self._cwd, name))
        if self._first("deny", call):
            return "the user's rules deny reading it"
        return (
            "to ask the user, grep or read that file itself" if not approved and self._question(call, "low") else None
        )

    def _mentioned(self, call: Call) -> list[Target]:
        words = sorted(shell.mentions(call.command or ""))
        look = Target.of if len(words) <= _MOST_MENTIONS else Target.found
        return [look(self._cwd, word) for word in words]

    def _first(self, name: str, call: Call) -> Rule | None:
        rules = self._rules.lists[name]
        reads = [rule for rule in rules if rule.path and rule.kind == "read"] if call.kind == "bash" else []
        named = [one for one in self._mentioned(call) if os.path.lexists(one.real)] if reads else []
        for rule in rules:
            if rule.touches(call) or (rule in reads and rule.path and any(map(rule.path.may_match, named))):
                return rule
        return None

    def _question(self, call: Call, risk: str) -> Question | None:
        mode, rules = self._mode(), self._rules
        if rules.doubt and (rules.doubt_reads or not call.read_only):
            return Question(f"Asked because {rules.doubt}.", can_save=False, in_doubt=True)
        if mode == "all":
            return None
        if any(covers(call) for covers in self._grants.values()):
            return None
        if rule := self._first("ask", call):
            return Question(f"Your rule {rule.text} asks for this.", can_save=False)
        if any(self._allows(rule, call) for rule in rules.lists["allow"]):
            return None
        if guard := self._guard(call):
            return Question(guard)
        if call.read_only:
            return None
        if call.kind == "edit" and call.target:
            if not call.target.real.is_relative_to(self._root):
                return Question("It is outside the project.")
            return None if mode == "edits" else Question()
        goes = call.kind != "bash" and (risk == "low" or (risk == "medium" and mode == "edits"))
        return None if goes else Question()

    def _guard(self, call: Call) -> str | None:
        """Why the call asks first even where a broad rule, or the mode, would allow it."""
        if call.kind == "bash":
            guarded = (one for one in self._mentioned(call) if self._guard(Call("edit", False, "edit", one)))
            return next((f"It names {self._shown(target)}." for target in guarded), None)
        if call.target is None or call.tool in ("ls", "find"):
            return None
        if self._places.is_secret(call.target):
            return _SECRET
        return None if call.read_only else self._places.protection(call.target)

    def _allows(self, rule: Rule, call: Call) -> bool:
        if not rule.covers(call):
            return False
        if call.kind == "other" or rule.is_word_for_word(call) or not (guard := self._guard(call)):
            return True
        # Only a rule that itself names the guarded place lifts the guard.
        return bool(rule.path and self._guard(Call(call.tool, call.read_only, call.kind, rule.path.example)) == guard)

    def _narrow_rule(self, call: Call) -> tuple[str, Rule | None]:
        """What a lasting yes stands for, in words and as a rule, if a rule can say just that."""
        if call.kind == "bash" and call.command is not None:
            command = call.command.strip()
            if not self._guard(call) and (prefix := shell.everyday_prefix(command)):
                return f"{prefix} …", Rule(f"bash({prefix} *)", self._root)
            reads_as_prefix = command.endswith("*") or not command or "\0" in command
            return "this command", None if reads_as_prefix else Rule(f"bash({command})", self._root)
        if call.kind != "other" and call.target:
            place = "this folder" if os.path.isdir(call.target.real) else "this file"
            words = f"{'reading' if call.read_only else 'changing'} {place}"
            return words, Rule(f"{call.kind}({literal(call.target.real)})", self._root)
        return call.tool, Rule(call.tool, self._root)

    def _ask(self, event: ToolCallEvent, ctx: Context, call: Call, question: Question) -> None:
        words, rule = self._narrow_rule(call)
        for_session, always = f"Allow for this session: {words}", f"Always allow: {words}"
        choices = [ONCE, *[for_session] * (not question.in_doubt), *[always] * bool(rule and question.can_save)]
        enough = "edits" if call.kind == "edit" and not question.why else "all"
        way_out = f"To allow it, start Lull with --permissions {enough}"
        if question.in_doubt:
            way_out = f"{question.why} Mend that first; --permissions does not override it"
        elif rule and question.can_save and len(rule.text) < 200:
            way_out += f", or add {rule.text} to allow under [extensions.permissions] in the settings"

        def on_answer(choice: str | None) -> None:
            if choice is None and not ctx.has_ui:
                ctx.ui.notify(f"Refused {self._subject(call)}: there is nobody to ask. {way_out}.", "warning")
            elif choice == always and rule:
                self._save(rule, ctx)
            elif choice == for_session and rule:
                self._grants[rule.text] = lambda other: self._allows(rule, other)
            elif choice == for_session:
                self._grants[f"bash({call.command})"] = lambda other: other == call

        previews = {"bash": call.command, "read": f"{call.tool} {self._shown(call.target)}" if call.target else None}
        event.require_approval(
            self._title(call),
            question.why,
            preview=previews.get(call.kind),
            choices=choices,
            on_answer=on_answer,
            unanswered=f"{way_out}.",
        )

    def _save(self, rule: Rule, ctx: Context) -> None:
        self._rules.lists["allow"].append(rule)
        try:
            # Read afresh and from the user's file alone: another Lull may have added one, and a project's stay its own.
            saved = self._pi.read_settings("user").get("allow", [])
            saved = saved if isinstance(saved, list) else [saved]
            self._pi.settings.save(allow=saved if rule.text in saved else [*saved, rule.text])
            ctx.ui.notify(f"Saved to your settings: allow {rule.text}")
        except LullError as error:
            ctx.ui.notify(f"{rule.text} is allowed for now, but was not saved: {error}", "warning")

    def _shown(self, target: Target) -> str:
        return str(target.real.relative_to(self._cwd) if target.real.is_relative_to(self._cwd) else target.real)

    def _title(self, call: Call) -> str:
        if call.kind == "bash":
            return "Run this command?"
        if call.kind == "other" or call.target is None:
            return f"Allow {call.tool}?"
        verb = "Read" if call.read_only else "Change" if os.path.lexists(call.target.real) else "Create"
        return f"{verb} {self._shown(call.target)}?"

    def _subject(self, call: Call) -> str:
        what = " ".join(call.command.split())[:80] if call.command else call.target and self._shown(call.target)
        return f"{call.tool} ({what})" if what else call.tool
