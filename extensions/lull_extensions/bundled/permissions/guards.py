"""The reasons for which an action asks first although the mode, or a broad rule, would let it go ahead."""

import os
from pathlib import Path

from lull import match_name

from .actions import Action
from .changing import overwritten_by
from .named_files import named_files, searched_folders
from .parts import Part
from .patterns import PathPattern
from .places import GuardedPlaces, Target, walk
from .rules import Rule, Rules
from .shell import git_subcommand

_SHOW_NO_CONTENT = ("echo", "printf", "ls", "stat", "test", "[", "du", "touch")
_CHANGE_FILES = ("rm", "mv", "cp", "ln", "tee", "touch", "mkdir", "chmod", "truncate", "install", "rsync", "dd")
_GIT_SETTINGS_THAT_RUN = ("core.hookspath", "core.fsmonitor", "core.sshcommand")


class Guards:
    """Checks actions against the guarded places. Its methods read the disk, and may be called from any thread."""

    def __init__(self, places: GuardedPlaces, rules: Rules, cwd: Path) -> None:
        self._places = places
        self._rules = rules
        self._cwd = cwd

    def why_guarded(self, action: Action) -> str | None:
        """Why the action asks first, if no sandbox is around it."""
        if action.kind == "bash":
            return self._why_command_is_guarded(action)
        if action.target is None or action.tool in ("ls", "find"):
            return None
        if self._places.is_secret(action.target):
            return "It may hold secrets."
        if action.read_only:
            return None
        return self._places.why_protected(action.target)

    def why_guarded_in_sandbox(self, action: Action) -> str | None:
        """Why a command asks first even there: it reads a secret, or changes a protected place."""
        for part in action.script.parts:
            opened = [path for redirect in part.redirects for path in redirect.target.paths(part.folders)]
            shown = opened if part.program in _SHOW_NO_CONTENT else named_files(part)
            for target in map(Target.of_path, shown):
                if os.path.lexists(target.real) and self._is_unlifted_secret(target):
                    return f"It names {self.short_path(target)}, which may hold secrets."
            changed = [path for word in overwritten_by(part) for path in word.paths(part.folders)]
            changed += named_files(part) if part.program in _CHANGE_FILES else opened
            for target in map(Target.of_path, changed):
                if self._places.why_protected(target):
                    return f"It names {self.short_path(target)}."
        return None

    def rule_allows(self, rule: Rule, action: Action) -> bool:
        """Whether an allow rule covers the whole action. Only a rule that names a guarded place lifts its guard."""
        if not rule.surely_matches(action):
            return False
        if action.kind == "other" or rule.is_word_for_word(action):
            return True
        why_guarded = self.why_guarded(action)
        if why_guarded is None:
            return True
        if rule.path is None:
            return False
        on_rules_own_path = Action(action.tool, action.read_only, action.cwd, action.kind, rule.path.example)
        return self.why_guarded(on_rules_own_path) == why_guarded

    def is_hidden(self, path: Path) -> bool:
        """Whether a command may not read the file unasked."""
        target = Target.as_written(self._cwd, str(path))
        return self._is_ruled_out(target) or self._is_unlifted_secret(target)

    def hidden_paths(self) -> tuple[Path, ...]:
        """The secrets in the home folder, and what the deny and ask rules keep from being read."""
        paths = [path for path in self._places.known_secrets if self._is_unlifted_secret(Target.of_path(path))]
        for pattern in self._ruled_out_patterns():
            if not pattern.has_wildcard:
                paths.append(pattern.folder)
                continue
            for path in walk(pattern.folder):
                is_inside_last = bool(paths) and path.is_relative_to(paths[-1])
                if not is_inside_last and pattern.may_match(Target.as_written(self._cwd, str(path))):
                    paths.append(path)
        return tuple(paths)

    def short_path(self, target: Target) -> str:
        """The path as the user would write it. The working folder is spelt out, as a dot gets lost in a sentence."""
        if self._cwd in target.real.parents:
            return str(target.real.relative_to(self._cwd))
        return str(target.real)

    def _why_command_is_guarded(self, action: Action) -> str | None:
        for target in action.named_files:
            if self._is_unlifted_secret(target) or self._places.why_protected(target):
                return f"It names {self.short_path(target)}."
        for part in action.script.parts:
            if part.program == "git" and git_subcommand(part).program == "config":
                setting = next((text for text in part.texts[:-1] if text.lower() in _GIT_SETTINGS_THAT_RUN), None)
                if setting:
                    return f"It sets {setting}, which makes git run a program."
            found = self._guarded_file_in_search(part)
            if found:
                return f"It searches {self.short_path(found)} too."
        return None

    def _guarded_file_in_search(self, part: Part) -> Target | None:
        # Ripgrep and git pass over hidden or ignored files, which is what secrets usually are.
        sees_secrets = part.program not in ("rg", "ag", "git") or part.has_option("u.", "--hidden", "--no-ignore")
        if not sees_secrets and not self._ruled_out_patterns():
            return None
        included = [text.removeprefix("--include=") for text in part.texts if text.startswith("--include=")]
        for folder in searched_folders(part):
            for path in walk(folder):
                if included and not any(match_name(path.name, glob) for glob in included):
                    continue
                target = Target.as_written(self._cwd, str(path))
                if self._is_ruled_out(target) or (sees_secrets and self._is_unlifted_secret(target)):
                    return target
        return None

    def _is_unlifted_secret(self, target: Target) -> bool:
        if not self._places.is_secret(target):
            return False
        reading = Action("read", True, self._cwd, "read", target)
        return not any(self.rule_allows(rule, reading) for rule in self._rules.lists["allow"])

    def _is_ruled_out(self, target: Target) -> bool:
        return any(pattern.may_match(target) for pattern in self._ruled_out_patterns())

    def _ruled_out_patterns(self) -> list[PathPattern]:
        rules = [*self._rules.lists["deny"], *self._rules.lists["ask"]]
        return [rule.path for rule in rules if rule.path and rule.kind == "read"]
