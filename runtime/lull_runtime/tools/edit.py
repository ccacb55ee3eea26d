"""The `edit` tool."""

from functools import partial

from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.tools import schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.edit_matching import Edit, apply_edits
from lull_runtime.tools.file_change import CurrentFile, change_file, preview_change, require_unicode
from lull_runtime.tools.types import Tool

_EDIT = schemas.record(
    {
        "oldText": schemas.text("Exact text that occurs once in the file"),
        "newText": schemas.text("Text to put in its place"),
    }
)
_SCHEMA = schemas.record({"path": schemas.FILE, "edits": {"type": "array", "items": _EDIT}})


def _prepare(args: Json) -> Json:
    # Models that learned an older form of this tool put a single edit beside the path.
    single = {key: args[key] for key in ("oldText", "newText") if args.get(key) is not None}
    if single and not args.get("edits"):
        args = {key: value for key, value in args.items() if key not in single}
        args["edits"] = [single]
    return conform(_SCHEMA, args)


def _new_text(args: Json, current: CurrentFile | None) -> str:
    if current is None:
        raise ToolError("no such file; use write to create it")
    edits = [Edit(edit["oldText"], edit["newText"]) for edit in args["edits"]]
    if not edits:
        raise ToolError("edits is empty; give at least one oldText and newText")
    for edit in edits:
        require_unicode(edit.new)
    # A tolerant match could take the user's own change for a slip of the model's, and undo it.
    is_stale = current.was_read and not current.is_as_read
    try:
        text = apply_edits(current.text, edits, exact=is_stale)
    except ToolError as error:
        if is_stale:
            raise ToolError(f"it has changed since you read it, and {error}") from None
        raise
    if text == current.text:
        raise ToolError("the edit changes nothing; newText must differ from oldText")
    return text


TOOL = Tool(
    name="edit",
    description="Replace text in a file. Every oldText is looked up in the file as it is now, and they must not "
    "overlap. Either all edits apply or none.",
    schema=_SCHEMA,
    run=partial(change_file, _new_text),
    prepare=_prepare,
    preview=partial(preview_change, _new_text),
    risk="medium",
    subject=subjects.of_file,
    writes=lambda args: [args["path"]],
)
