"""Asks the user whether to go ahead with a restore, and with which of its files."""

from dataclasses import replace
from typing import NamedTuple

from lull import Context, LullError

from .diffs import ChangeList
from .plan import RestorePlan, RestoreRequest
from .preview import Preview, preview_of
from .service import Rewind

MAX_FILES_IN_QUESTION = 200


class Agreed(NamedTuple):
    """A plan, and how it was described."""

    plan: RestorePlan
    preview: Preview
    changes: ChangeList


async def prepare(rewind: Rewind, request: RestoreRequest) -> Agreed:
    """Plan a restore that needs no question."""
    plan = await rewind.plan(request)
    changes = await rewind.describe(plan)
    preview = preview_of(plan, changes)
    preview.notes.extend(await rewind.staging_notes(request, plan))
    return Agreed(plan, preview, changes)


async def ask(ctx: Context, rewind: Rewind, request: RestoreRequest, title: str, command: str) -> Agreed | None:
    """Plan a restore and have the user confirm it. Returns `None` if they decline."""
    while True:
        shown = await prepare(rewind, request)
        preview = shown.preview
        if not ctx.has_ui:
            raise LullError(
                f"{title}\n{_text(preview, None)}\nNothing was changed. To go ahead, add --yes to {command}"
            )
        chosen = request
        if ctx.ui.has_terminal and (shown.plan.during_command or preview.doubted_rows):
            from .tick_screen import TickScreen

            ticked = await ctx.ui.custom(TickScreen(title, preview))
            if ticked is None:
                return None
            chosen = _with_ticks(request, shown, ticked)
        elif not await ctx.ui.confirm(title, _text(preview, MAX_FILES_IN_QUESTION)):
            return None
        # A file may have been saved while the question was open, and then it is asked again.
        if (await rewind.plan(request)).files == shown.plan.files:
            return shown if chosen == request else await prepare(rewind, chosen)


def _text(preview: Preview, max_rows: int | None) -> str:
    parts = [preview.text(max_rows)]
    if not preview.rows:
        parts.insert(0, "No file will be restored.")
    if preview.doubted_rows:
        parts.append("--force takes back the files marked leave too.")
    return "\n".join(parts).rstrip()


def _with_ticks(request: RestoreRequest, shown: Agreed, ticked: set[str]) -> RestoreRequest:
    unticked = shown.preview.rows.keys() - ticked
    unticked |= {file.renamed_from for file in shown.changes.files if file.renamed_from and file.path in unticked}
    return replace(
        request,
        kept={*request.kept, *unticked},
        despite_doubts={*request.despite_doubts, *(ticked & shown.preview.doubted_rows.keys())},
    )
