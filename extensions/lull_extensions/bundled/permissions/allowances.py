"""What the user has allowed: by rules, for one project, and for this session."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from lull import ExtensionAPI, LullError

from .actions import Action
from .guards import Guards
from .looking import only_looks
from .parts import Part
from .rules import Rule, Rules
from .saved_rules import ProjectRules


class Allowances:
    """Keeps the user's lasting answers, and says whether they and the allow rules cover an action."""

    def __init__(self, pi: ExtensionAPI, rules: Rules, guards: Guards, root: Path) -> None:
        self._pi = pi
        self._memory = pi.memory
        self._rules = rules
        self._guards = guards
        self._root = root
        self._project = ProjectRules(pi.lull_dirs.data, root)
        self.changed = asyncio.Event()  # set, and then replaced, when an open question may no longer be needed
        try:
            rules.lists["allow"] += [Rule(text, root, str(self._project.path)) for text in self._project.read()]
        except (LullError, ValueError) as error:
            rules.problems.append(f"what you allowed in this project asks again: {error}")

    @property
    def grants(self) -> list[Rule]:
        """What is allowed for this session."""
        grants: list[Rule] = self._memory.setdefault("grants", [])
        return grants

    @property
    def rules(self) -> list[Rule]:
        """The allow rules and the grants."""
        return [*self._rules.lists["allow"], *self.grants]

    def announce_change(self) -> None:
        """Have the calls that wait for an answer judged again."""
        self.changed.set()
        self.changed = asyncio.Event()

    def covers(self, rules: Sequence[Rule], action: Action, *, looking_is_free: bool) -> bool:
        """Whether one of the rules covers the action, or they cover each part of its command between them."""
        if any(self._guards.rule_allows(rule, action) for rule in rules):
            return True
        if action.kind != "bash" or not rules or not action.script.is_understood:
            return False
        if not any(rule.covers_part(part) for rule in rules for part in action.script.written):
            return False
        if self.uncovered_parts(rules, action, looking_is_free=looking_is_free):
            return False
        return self._guards.why_guarded(action) is None

    def uncovered_parts(self, rules: Sequence[Rule], action: Action, *, looking_is_free: bool) -> list[Part]:
        """The parts of a command that still need a rule."""
        uncovered = []
        for part in action.script.written:
            is_free = only_looks(part) and (looking_is_free or self._does_nothing(part))
            if not is_free and not any(rule.covers_part(part) for rule in rules):
                uncovered.append(part)
        return uncovered

    def allow_for_session(self, rules: list[Rule]) -> None:
        """Remember the rules until the session is left."""
        self.grants.extend(rules)
        self.announce_change()

    def allow_in_project(self, rules: list[Rule]) -> None:
        """Save the rules for this project. Raises LullError, and they then hold until the next reload."""
        for rule in rules:
            rule.source = str(self._project.path)
        self._rules.lists["allow"] += rules
        self.announce_change()
        self._project.add([rule.text for rule in rules])

    def allow_everywhere(self, rules: list[Rule]) -> None:
        """Save the rules in the user's settings. Raises LullError, and they then hold until the next reload."""
        self._rules.lists["allow"] += rules
        self.announce_change()
        # Read afresh and from the user's file alone: another Lull may have added one, and a project's stay its own.
        saved = self._pi.read_settings("user").get("allow", [])
        if not isinstance(saved, list):
            saved = [saved]
        self._pi.settings.save(allow=[*saved, *(rule.text for rule in rules if rule.text not in saved)])

    def is_of_project(self, rule: Rule) -> bool:
        """Whether the rule was saved for this project alone."""
        return rule.source == str(self._project.path)

    def forget_project(self) -> None:
        """Delete the rules that were saved for this project."""
        self._project.clear()
        self._rules.lists["allow"] = [rule for rule in self._rules.lists["allow"] if not self.is_of_project(rule)]

    def _does_nothing(self, part: Part) -> bool:
        """Whether the part only joins others, as `|| true` and a `cd` within the project do."""
        if part.program != "cd":
            return part.program in ("true", ":", "set") and not part.redirects
        places = [path.resolve() for word in part.operands() for path in word.paths(part.folders)]
        return bool(places) and all(place.is_relative_to(self._root) for place in places)
