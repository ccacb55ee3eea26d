"""Shows a Jupyter notebook as its cells, and changes cells while the rest of the file stays as it is."""

import base64
import json
import re
import uuid
from collections import defaultdict
from contextlib import suppress
from typing import Any

from lull_runtime.errors import ToolError
from lull_runtime.messages import Json
from lull_runtime.system.units import counted
from lull_runtime.tools.diff import split_lines
from lull_runtime.tools.edit_matching import Edit, apply_edits

ACTIONS = ("insert_code", "insert_markdown", "delete")
_OUTPUT_CHARS = 2000
_PICTURES = ("image/png", "image/jpeg")
_IPYTHON = re.compile(r"(^|=)[ \t]*[%!?]|\?$|^(cd|ls|pip|conda) ", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def is_notebook_name(name: str) -> bool:
    """Whether a file of this name should be a notebook."""
    return name.lower().endswith(".ipynb")


def parse_notebook(text: str) -> Json | None:
    """Return the notebook, or None if the text is none in format 4, as after a conflicting merge."""
    try:
        notebook = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        return None
    return notebook if all(isinstance(cell, dict) for cell in notebook["cells"]) else None


def show_notebook(notebook: Json) -> str:
    """Return the numbered cells with their outputs. Pictures and other data are only named."""
    cells = [_show_cell(number, cell) for number, cell in enumerate(notebook["cells"], 1)]
    return "\n".join(cells) or "(a notebook with no cells)"


def one_cell(notebook: Json, number: int) -> tuple[str, list[bytes]]:
    """Return a cell as text, and the pictures among its outputs. Raises ToolError if there is no such cell."""
    cell = notebook["cells"][_checked(number, len(notebook["cells"])) - 1]
    pictures = []
    for output in _outputs(cell):
        data = output.get("data")
        kinds = [kind for kind in _PICTURES if isinstance(data, dict) and kind in data]
        if kinds:
            with suppress(ValueError):
                pictures.append(base64.b64decode(_joined(output["data"][kinds[0]])))
    return _show_cell(number, cell, is_alone=True), pictures


def _outputs(cell: Json) -> list[Json]:
    outputs = cell.get("outputs")
    if not isinstance(outputs, list):
        return []
    return [output for output in outputs if isinstance(output, dict)]


def _show_cell(number: int, cell: Json, *, is_alone: bool = False) -> str:
    rows = [f"[cell {number}: {cell.get('cell_type')}]", _joined(cell.get("source"))]
    outputs = _outputs(cell)
    if outputs:
        rows.append(f"[output of cell {number}]")
    for output in outputs:
        if is_alone:
            rows.append(_show_output(output, "a picture"))
        else:
            rows.append(_shortened(_show_output(output, f"read with cell={number} to see it")))
    return "\n".join(rows)


def describe_change(old: str, new: str) -> str:
    """Say which cells of the new notebook differ from the old one's, and how many outputs have gone."""
    before = (parse_notebook(old) or {}).get("cells", [])
    after = (parse_notebook(new) or {}).get("cells", [])
    numbers = [str(number) for number, cell in enumerate(after, 1) if cell not in before]
    text = ""
    if numbers:
        text = f" in {'cell' if len(numbers) == 1 else 'cells'} {', '.join(numbers)}"
    if len(after) != len(before):
        text += f"; it now has {counted(len(after), 'cell')}"
    cleared = sum(bool(_outputs(cell)) for cell in before) - sum(bool(_outputs(cell)) for cell in after)
    if cleared > 0:
        text += (
            f"; the output of {counted(cleared, 'cell')} is cleared (it counts as removed lines), and nothing was run"
        )
    return text


def as_cells(name: str, old: str, new: str) -> tuple[str, str] | None:
    """Return both texts as `read` shows them, if the file is a notebook and the change is one to its cells."""
    if not is_notebook_name(name):
        return None
    before = parse_notebook(old)
    after = parse_notebook(new)
    if before is None or after is None or before.get("metadata") != after.get("metadata"):
        return None
    shown_before = show_notebook(before) + "\n"
    shown_after = show_notebook(after) + "\n"
    return None if shown_before == shown_after else (shown_before, shown_after)


def python_cells(text: str) -> dict[int, str]:
    """Return the source of each cell that is plain Python, without IPython's additions, by the cell's number."""
    notebook = parse_notebook(text) or {}
    match notebook.get("metadata"):
        case {"kernelspec": {"language": "python"}} | {"language_info": {"name": "python"}}:
            cells = enumerate(notebook["cells"], 1)
            code = {number: _joined(cell.get("source")) for number, cell in cells if cell.get("cell_type") == "code"}
            return {number: source for number, source in code.items() if not _IPYTHON.search(source)}
    return {}


def _joined(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(str, value))
    return str(value or "")


def _show_output(output: Json, about_picture: str) -> str:
    data = output.get("data")
    if isinstance(data, dict):
        parts = [_joined(data.get("text/plain"))]
        for kind in data:
            if kind != "text/plain":
                parts.append(f"({kind}, {about_picture if kind in _PICTURES else 'not shown'})")
        text = "\n".join(filter(None, parts))
    elif output.get("output_type") == "error":
        traceback = output.get("traceback")
        lines = traceback if isinstance(traceback, list) else []
        text = "\n".join([f"{output.get('ename')}: {output.get('evalue')}", *map(str, lines)])
    else:
        text = _joined(output.get("text"))
    return _COLOUR.sub("", text).rstrip()


def _shortened(text: str) -> str:
    if len(text) <= _OUTPUT_CHARS:
        return text
    # Only whole lines are kept: half a secret would get past a redactor.
    start = text[: _OUTPUT_CHARS // 2].rpartition("\n")[0]
    end = text[-_OUTPUT_CHARS // 2 :].partition("\n")[2]
    return f"{start}\n({len(text) - len(start) - len(end)} characters left out)\n{end}"


def is_about_cells(notebook: Json, pieces: list[Json]) -> bool:
    """Whether the edits are meant for cells, and not for the notebook's JSON, such as its metadata."""
    return any("cell" in piece or "action" in piece or _cells_with(notebook, piece["oldText"]) for piece in pieces)


def edit_notebook(notebook: Json, text: str, pieces: list[Json], *, exact: bool) -> str:
    """Apply the edits to the notebook that `text` holds, and return its new text. Numbers are those before the call."""
    cells: list[Json] = notebook["cells"]
    inserted: dict[int, list[Json]] = defaultdict(list)
    by_cell: dict[int, list[Json]] = defaultdict(list)
    for piece in pieces:
        if piece.get("action", "").startswith("insert_"):
            number = _checked(piece.get("cell", len(cells) + 1), len(cells) + 1)
            inserted[number].append(_new_cell(notebook, piece["action"].removeprefix("insert_"), piece["newText"]))
            continue
        for number in _meant_cells(notebook, piece):
            by_cell[number].append(piece)
    result = []
    for number, cell in enumerate(cells, 1):
        result += inserted[number]
        try:
            result += _edited(cell, by_cell[number], exact)
        except ToolError as error:
            raise ToolError(f"cell {number}: {error}") from None
    result += inserted[len(cells) + 1]
    if result == cells:
        return text
    return _in_layout_of(text, notebook | {"cells": result})


def _checked(number: int, last: int) -> int:
    if number > last:
        raise ToolError(f"there is no cell {number}; use 1 to {last}")
    return number


def _cells_with(notebook: Json, text: str) -> list[int]:
    return [number for number, cell in enumerate(notebook["cells"], 1) if text and text in _joined(cell.get("source"))]


def _meant_cells(notebook: Json, piece: Json) -> list[int]:
    if "cell" in piece:
        return [_checked(piece["cell"], len(notebook["cells"]))]
    numbers = _cells_with(notebook, piece["oldText"])
    if not numbers:
        raise ToolError("oldText is in no cell; give the cell's number")
    if len(numbers) > 1 and not piece.get("replaceAll"):
        raise ToolError(f"oldText is in cells {', '.join(map(str, numbers))}; give the cell's number")
    return numbers


def _edited(cell: Json, pieces: list[Json], exact: bool) -> list[Json]:
    """Return what takes the cell's place: itself, a changed copy or nothing."""
    if not pieces:
        return [cell]
    old = _joined(cell.get("source"))
    if all(piece["oldText"] and "action" not in piece for piece in pieces):
        source = apply_edits(old, [Edit.of(piece) for piece in pieces], exact=exact)
    elif len(pieces) > 1:
        raise ToolError("one edit replaces or deletes all of it, so no other can change it")
    elif exact:
        raise ToolError("replacing or deleting all of it needs the notebook as it is now; read it first")
    elif "action" in pieces[0]:
        return []
    else:
        source = pieces[0]["newText"]
    if source == old:
        return [cell]
    changed = cell | {"source": split_lines(source)}
    if cell.get("cell_type") == "code":  # the outputs came from other code
        changed |= {"execution_count": None, "outputs": []}
    return [changed]


def _new_cell(notebook: Json, kind: str, source: str) -> Json:
    cell: Json = {"cell_type": kind, "metadata": {}, "source": split_lines(source)}
    if kind == "code":
        cell |= {"execution_count": None, "outputs": []}
    minor = notebook.get("nbformat_minor")
    if isinstance(minor, int) and minor >= 5:  # older versions of the format forbid ids
        cell["id"] = uuid.uuid4().hex[:8]
    return dict(sorted(cell.items()))


def _in_layout_of(text: str, notebook: Json) -> str:
    """Write the notebook with the indentation, escapes and line ends of `text`, to keep the diff small."""
    indent = re.match(r"\s*\{\r?\n([ \t]*)", text)
    has_escapes = text.isascii() and re.search(r"(?<!\\)\\u(?!00[01])", text) is not None
    written = json.dumps(notebook, indent=indent[1] if indent else None, ensure_ascii=has_escapes)
    if "\r\n" in text:
        written = written.replace("\n", "\r\n")
    return written + text[len(text.rstrip()) :]
