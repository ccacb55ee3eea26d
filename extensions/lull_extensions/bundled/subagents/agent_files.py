"""Named agents: reads their Markdown files, and translates the tools and models that these name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lull import LullError, Model, ToolInfo, match_name, one_line, read_front_matter, suggest

# A tool with one of these tags acts on the user's own session, or talks to the user.
_WITHHELD_TAGS = frozenset({"session", "plan", "runtime"})
_CLAUDES_TOOLS = {"glob": "find", "multiedit": "edit", "webfetch": "web_fetch"}  # the others differ only in case
_FIELDS = ("name", "description", "tools", "disallowedtools", "model", "maxturns", "background", "isolation", "color")
_TOOL = re.compile(r"[\w*][\w*.-]*(?:\([^)]*\))?")
_DESCRIPTION_CHARS = 300


@dataclass(frozen=True)
class AgentKind:
    """A kind of subagent."""

    name: str
    description: str
    prompt: str = ""
    tools: tuple[str, ...] | None = None  # None: all
    disallowed: tuple[str, ...] = ()
    model: str | None = None
    max_steps: int | None = None
    background: bool = False
    worktree: bool = False

    def choose_tools(self, active: Sequence[ToolInfo]) -> list[str]:
        """The names of the session's tools that this agent gets."""
        chosen = {tool.name for tool in active if self._allows(tool)}
        # A tool that stands for others would bring all of them along.
        chosen -= {tool.behind for tool in active if tool.name not in chosen}
        return sorted(chosen)

    def missing_tools(self, active: Sequence[ToolInfo]) -> list[str]:
        """The tools that it asks for and cannot have."""
        usable = [tool for tool in active if _WITHHELD_TAGS.isdisjoint(tool.tags)]
        return [name for name in self.tools or () if not any(_names(name, tool) for tool in usable)]

    def choose_model(self, current: Model | None, known: Sequence[Model]) -> str | None:
        """The "provider/id" that its `model` stands for; `None` if the session's provider has none such."""
        if self.model is None or current is None:
            return None
        offered = [current, *(model for model in known if model.provider == current.provider)]
        exact = [model for model in [*offered, *known] if self.model in (model.id, model.name)]
        of_family = [model for model in offered if self.model.lower() in re.split(r"[\W_]", model.id.lower())]
        if exact or of_family:
            return (exact or of_family)[0].name
        return self.model if self.model.startswith(f"{current.provider}/") else None

    def _allows(self, tool: ToolInfo) -> bool:
        if not _WITHHELD_TAGS.isdisjoint(tool.tags):
            return False
        if any(_names(name.partition("(")[0], tool) for name in self.disallowed):
            return False
        return self.tools is None or any(_names(name, tool) for name in self.tools)


GENERAL = AgentKind("general-purpose", "Has the session's tools")
EXPLORE = AgentKind(
    "explore",
    "Searches and reads, and changes nothing",
    "Search and read to answer the question. Give paths and line numbers. You cannot change anything.",
    tools=("read", "grep", "find", "ls"),
)


class AgentKinds:
    """The agents in some folders, and the built-in ones. Of two with one name, the first wins."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.problems: list[str] = []
        self.by_name: dict[str, AgentKind] = {}
        for folder in folders:
            for path in [folder] if folder.is_file() else sorted(folder.rglob("*.[mM][dD]")):
                self._read(path)
        lines = [f"- {agent.name}: {agent.description}" for agent in self.by_name.values()]
        self.listing = "\n".join(["Named agents:", *lines]) if lines else ""  # for the model
        for agent in (GENERAL, EXPLORE):
            self.by_name.setdefault(agent.name, agent)

    def find(self, name: str) -> AgentKind:
        """The agent of that name, in any letter case. Raises `LullError`."""
        agent = self.by_name.get(name.lower())
        if agent is None:
            hint = suggest(name, self.by_name) or f"; use one of {', '.join(self.by_name)}"
            raise LullError(f'there is no agent "{one_line(name, 60)}"{hint}')
        return agent

    def _read(self, path: Path) -> None:
        try:
            written, body = read_front_matter(path, (*_FIELDS, "disallowed-tools"))
            fields = {key.replace("-", ""): value for key, value in written.items()}
            agent = _agent(path, fields, body)
        except OSError as error:
            self.problems.append(f"{path}: not loaded: {error.strerror}")
        except LullError as error:
            self.problems.append(str(error))
        else:
            self.by_name.setdefault(agent.name.lower(), agent)
            unsupported = [key for key in written if key.replace("-", "") not in _FIELDS]
            if unsupported:
                self.problems.append(f"{path}: not supported: {', '.join(unsupported)}")


def _agent(path: Path, fields: dict[str, str], body: str) -> AgentKind:
    if not fields.get("description"):
        raise LullError(f"{path}: not loaded: its front matter needs a description, which says when to use it")
    max_turns = fields.get("maxturns")
    if max_turns and not re.fullmatch("[1-9][0-9]{0,8}", max_turns):
        raise LullError(f"{path}: not loaded: maxTurns must be a whole number above 0")
    model = fields.get("model") or "inherit"
    return AgentKind(
        name=one_line(fields.get("name") or path.stem, 64),
        description=one_line(fields["description"], _DESCRIPTION_CHARS),
        prompt=body,
        tools=_tool_names(path, fields["tools"]) if fields.get("tools") else None,
        disallowed=_tool_names(path, fields.get("disallowedtools", "")),
        model=None if model.lower() == "inherit" else model,
        max_steps=int(max_turns) if max_turns else None,
        background=fields.get("background", "").lower() in ("true", "yes"),
        worktree=fields.get("isolation", "").lower() == "worktree",
    )


def _tool_names(path: Path, text: str) -> tuple[str, ...]:
    if ":" in _TOOL.sub("", text):  # a table such as `write: false`, whose names must not be taken for a list
        raise LullError(f"{path}: not loaded: write its tools as a list, such as: Read, Grep")
    return tuple(_TOOL.findall(text))


def _names(written: str, tool: ToolInfo) -> bool:
    """Whether the name or pattern, Lull's or Claude's, means this tool or its MCP server."""
    pattern = _CLAUDES_TOOLS.get(written.lower(), written.lower())
    name = tool.name.lower()
    return match_name(name, pattern) or (pattern.startswith("mcp__") and name.startswith(f"{pattern}__"))
