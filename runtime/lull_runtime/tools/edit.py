"""The `edit` tool."""

from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.tools import notebooks, schemas, subjects
from lull_runtime.tools.arguments import conform
from lull_runtime.tools.edit_matching import Edit, apply_edits
from lull_runtime.tools.file_change import CurrentFile, change_file, preview_change, require_unicode
from lull_runtime.tools.types import Tool, ToolResult, ToolUse, Workspace

_EDIT = schemas.record(
    {"oldText": schemas.text("Exact text that occurs once in the file"), "newText": {"type": "string"}},
    replaceAll={"type": "boolean"},
    cell=schemas.count("Notebook cell; an empty oldText means all of it"),
    action={"type": "string", "enum": list(notebooks.ACTIONS), "description": "Inserts go before the cell"},
)
_SCHEMA = schemas.record({"path": schemas.FILE, "edits": {"type": "array", "items": _EDIT}})


def _prepare(args: Json) -> Json:
    # Models that learned another form of this tool put a single edit, or what holds for each, beside the path.
    beside = {key: value for key, value in args.items() if key in _EDIT["properties"] and value is not None}
    pieces = args.get("edits") or ([{}] if beside else None)
    is_ambiguous = args.get("edits") and ("oldText" in beside or "newText" in beside)
    if isinstance(pieces, list) and not is_ambiguous:
        args = {key: value for key, value in args.items() if key not in beside}
        args["edits"] = [_completed(beside | piece) if isinstance(piece, dict) else piece for piece in pieces]
    return conform(_SCHEMA, args)


def _completed(piece: Json) -> Json:
    """Add the texts that inserting or deleting a cell has no use for."""
    if piece.get("action") == "delete":
        return {"oldText": "", "newText": ""} | piece
    if piece.get("action"):
        return {"oldText": ""} | piece
    return piece


def _new_text(args: Json, current: CurrentFile | None) -> str:
    if current is None:
        raise ToolError("no such file; use write to create it")
    pieces = args["edits"]
    if not pieces:
        raise ToolError("edits is empty; give at least one oldText and newText")
    for piece in pieces:
        require_unicode(piece["newText"])
    notebook = notebooks.parse_notebook(current.text) if notebooks.is_notebook_name(args["path"]) else None
    if notebook is None and any("cell" in piece or "action" in piece for piece in pieces):
        raise ToolError("not a notebook, so leave out cell and action")
    with current.explaining_staleness():
        if notebook and notebooks.is_about_cells(notebook, pieces):
            text = notebooks.edit_notebook(notebook, current.text, pieces, exact=current.is_stale)
        else:
            text = apply_edits(current.text, [Edit.of(piece) for piece in pieces], exact=current.is_stale)
    if text == current.text:
        raise ToolError("the edit changes nothing; newText must differ from oldText")
    return text


def _sought(args: Json) -> list[str]:
    return [piece["oldText"] for piece in args["edits"]]


async def _run(args: Json, use: ToolUse) -> ToolResult:
    return await change_file(_new_text, args, use, _sought(args))


async def _preview(args: Json, workspace: Workspace) -> str:
    return await preview_change(_new_text, args, workspace, _sought(args))


TOOL = Tool(
    name="edit",
    description="Replace exact text in a file. Edits must not overlap; all apply or none. The result names the lines "
    "and any new syntax error, so do not read the file again.",
    schema=_SCHEMA,
    run=_run,
    prepare=_prepare,
    preview=_preview,
    risk="medium",
    subject=subjects.of_file,
    writes=lambda args: [args["path"]],
)
