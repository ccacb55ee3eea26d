"""Fetches a server's paged lists, and repairs its list of tools so that an odd tool costs at most itself."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp_types import PaginatedResult

from lull import LullError

MAX_PAGES = 200
MAX_ITEMS = 1_000

Page = TypeVar("Page", bound=PaginatedResult)
Item = TypeVar("Item")


async def list_all(
    what: str, fetch: Callable[..., Awaitable[Page]], items_of: Callable[[Page], list[Item]]
) -> list[Item]:
    """Fetch page after page, and stop early once there are more than `MAX_ITEMS`. Raises `LullError`."""
    items: list[Item] = []
    cursors: list[str | None] = [None]
    for _ in range(MAX_PAGES):
        page = await fetch(cursor=cursors[-1])
        items += items_of(page)
        # A cursor may be an empty string, but some servers send that on their last page and then start over.
        if page.next_cursor in cursors or len(items) > MAX_ITEMS:
            return items
        cursors.append(page.next_cursor)
    raise LullError(f"its list of {what} did not end after {MAX_PAGES:,} pages")


def repair_tools(page: dict[str, Any], report: Callable[[str], None]) -> dict[str, Any]:
    """Return a page of `tools/list` that the SDK accepts. Each tool that is beyond repair is reported and left out."""
    if not isinstance(page.get("tools"), list):
        return page
    tools = []
    for given in page["tools"]:
        try:
            tools.append(_repaired(given))
        except LullError as error:
            report(str(error))
    return page | {"tools": tools}


def _repaired(given: object) -> dict[str, Any]:
    """Keep only the fields that Lull uses, so that a fault in another, such as the output schema, costs nothing."""
    if not isinstance(given, dict) or not isinstance(given.get("name"), str):
        raise LullError("a tool without a name is left out")
    schema = given.get("inputSchema") or {}
    if not isinstance(schema, dict) or not _takes_an_object(schema):
        raise LullError(f'the tool "{given["name"]}" is left out: its inputSchema does not describe an object')

    tool = {key: given[key] for key in ("name", "title", "description") if isinstance(given.get(key), str)}
    tool["inputSchema"] = _repaired_schema(schema)
    annotations = given.get("annotations")
    if isinstance(annotations, dict) and annotations.get("readOnlyHint") is True:
        tool["annotations"] = {"readOnlyHint": True}
    return tool


def _takes_an_object(schema: dict[str, Any]) -> bool:
    declared = schema.get("type") or "object"
    return declared == "object" or (isinstance(declared, list) and "object" in declared)


def _repaired_schema(given: dict[str, Any]) -> dict[str, Any]:
    schema = {key: value for key, value in given.items() if key != "$schema" and value is not None}
    schema["type"] = "object"
    properties = schema.get("properties")
    if not isinstance(properties, dict):  # PHP writes an empty object as []
        properties = {}
    schema["properties"] = {name: form if isinstance(form, dict) else {} for name, form in properties.items()}
    required = schema.pop("required", None)
    if isinstance(required, list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    return schema
