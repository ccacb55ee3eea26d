"""Suggests the first words by which a command is remembered."""

import re
import shlex

from .parts import Part

# Each alternative is the start of a command that does much the same whatever arguments follow.
_NAME = r"[a-z][\w:-]*"
_PREFIX = re.compile(
    r"(?:\w+=\S* )*(?:(?:uv|poetry|pipenv|pdm) run |bundle exec |(?:npx|uvx|bunx|pnpm exec) (?=[a-z]))?"
    r"(?:"
    rf"(?:npm|pnpm|yarn|bun) run {_NAME}"
    rf"|(?:gh (?!api)[a-z]+|docker compose|uv pip|go mod|git stash|git worktree|git remote) {_NAME}"
    rf"|(?:git|npm|pnpm|yarn|bun|cargo|go|uv|pip3?|poetry|make|just|docker|kubectl|terraform|dotnet|mvn|\./gradlew)"
    rf" (?!(?:run|exec|x|dlx|reset|clean|checkout|restore|config|rm|branch|delete|destroy)(?: |$)){_NAME}"
    r"|(?:\S*/)?python[\d.]* (?:-m [\w.]+|[\w./-]+\.py)"
    r"|(?:node|bash|sh|ruby) [\w./][\w./-]*"
    r"|(?:\S*/)?(?:pytest|mypy|ruff|pyright|black|tox|tsc|eslint|prettier|jest|vitest|rspec|gofmt)"
    r"|\./[\w./-]+"
    r"|ls|cat|head|tail|wc|grep|rg|diff|pwd|which"
    r")(?= |$)"
)


def plain_words(part: Part) -> list[str] | None:
    """The words that a rule is compared with. None if the part opens files, or has a variable or a substitution."""
    words = [*part.assignments, *part.words]
    if part.redirects or not all(word.is_literal for word in words):
        return None
    return [word.text for word in words]


def suggested_prefix(words: list[str]) -> str | None:
    """The first words, such as `git status`. None for a command that is better remembered word for word."""
    match = _PREFIX.match(shlex.join(words))
    return match[0] if match else None
