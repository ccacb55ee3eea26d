"""The `write` tool."""

from functools import partial

from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.file_change import CurrentFile, change_file, preview_change, require_unicode
from lull_runtime.tools.line_ends import with_line_ends_of
from lull_runtime.tools.types import Tool

_SCHEMA = schemas.record({"path": schemas.FILE, "content": schemas.text("The whole content")})


def _new_text(args: Json, current: CurrentFile | None) -> str:
    return whole_text(args["content"], current)


def whole_text(content: str, current: CurrentFile | None) -> str:
    """Return `content` as the file's new text. Raises ToolError if it would replace what the model has not seen."""
    require_unicode(content)
    if current is None or not current.data:
        return content
    if not current.was_read:
        raise ToolError("it exists and you have not read it, so it was not replaced; read it first")
    if not current.is_as_read:
        raise ToolError("it has changed since you read it, so it was not replaced; read it first")
    placeholders = current.masked.intersection(content.split("\n"))
    if any(line not in current.text for line in placeholders):
        raise ToolError("part of it was hidden from you, and this would save the placeholder over it; use edit")
    if current.encoding.mark:
        content = content.removeprefix("\ufeff")
    return with_line_ends_of(current.text, content)


TOOL = Tool(
    name="write",
    description="Create a file, and its folders, or replace all of a file that you have read.",
    schema=_SCHEMA,
    run=partial(change_file, _new_text),
    prepare=partial(conform, _SCHEMA),
    preview=partial(preview_change, _new_text),
    risk="medium",
    subject=subjects.of_file,
    writes=lambda args: [args["path"]],
)
