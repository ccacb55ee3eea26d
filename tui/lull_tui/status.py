"""Reads the session's state into what the footer and the tray show."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from lull_extensions.descriptors import UiItem
from lull_extensions.session import Session
from lull_runtime.providers.presets import nearest_level
from lull_runtime.system import units as figures
from lull_runtime.system.paths import project_root
from lull_tui.keys import Keymap
from lull_tui.transcript.markdown_rows import markdown_rows
from lull_tui.widgets.above_editor import QueuedItem
from lull_tui.widgets.footer import FooterInfo
from lull_tui.widgets.rows import GUTTER, Row, Span, fit, joined, one_line, rendered, wrapped

_KINDS = {"steer": "steer", "follow_up": "follow-up", "next_run": "next run"}


def git_branch(cwd: Path) -> str:
    git = project_root(cwd) / ".git"
    with suppress(OSError, ValueError):
        if git.is_file():  # a worktree
            git = git.parent / git.read_text().removeprefix("gitdir:").strip()
        if (git / "HEAD").is_file():
            head = (git / "HEAD").read_text().strip()
            return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:7]
    return ""


def facts(session: Session, keys: Keymap, reasons: list[str], *, asking: bool) -> FooterInfo:
    model, usage, totals = session.model, session.context_usage(), session.totals()
    items = [item for item in session.ui_items() if item.visible]
    branch, folder = git_branch(session.cwd), figures.short_path(session.cwd)
    folder = folder if len(folder) <= 28 else f"…/{session.cwd.name}"
    place = [folder + (f" ({branch})" if branch else ""), session.name or ""]
    level = nearest_level(model, session.thinking) if model and model.thinking else ""
    full = "error bold" if usage.percent >= 90 else "warning" if usage.percent >= 70 else "muted"
    spent = figures.cost(totals.cost, totals.unpriced) if totals.requests else ""
    statuses = [text for _, text in session.statuses()] + [item.text for item in items if item.kind == "status"]
    return FooterInfo(
        place=[(one_line(" · ".join(filter(None, place))), "muted")],
        model=[(model.id, "")] if model else [("no model", "warning")],
        level=[(level, "muted")],
        figures=joined([[(f"{usage.percent:.0f}% of {figures.tokens(usage.window)}", full)], [(spent, "muted")]])
        if model
        else [],
        badges=joined(
            ([(f" {one_line(item.text, 24)} ", "accent reverse bold")] for item in items if item.kind == "badge"),
            (" ", ""),
        ),
        items=[[(one_line(text), "muted")] for text in statuses if text.strip()],
        waiting=reasons[0] if reasons else "",
        way_out="" if asking else keys.hint("interrupt", "to stop"),
    )


def waiting(session: Session) -> list[QueuedItem]:
    messages = [
        QueuedItem(
            "parked" if message.parked else _KINDS[message.deliver_as],
            (message.text if message.display else "(a hidden message)") or "(an image)",
            message.extension or ("lull" if message.route else ""),
            partial(session.cancel_message, message.key),
        )
        for message in session.pending_messages()
    ]
    callbacks = session.waiting_callbacks()
    return messages + [QueuedItem("when idle", one.name, one.extension or "", one.cancel) for one in callbacks]


def cards(session: Session) -> list[UiItem]:
    return [item for item in session.ui_items() if item.visible and item.kind == "card"]


def exhibits(session: Session, keys: Keymap, width: int) -> list[Row]:
    rows: list[Row] = []
    for extension, content in session.widgets():
        try:
            rows += wrapped(content, width) if isinstance(content, str) else rendered(content, width)
        except (Exception, SystemExit) as error:
            rows += wrapped(f"✗ The widget of {extension} cannot be drawn: {error!r}", width, "error")
    for card in cards(session):
        rows += [[]] if rows else []
        edge: list[Span] = [GUTTER, ("┃  ", "accent")]
        rows.append(fit([*edge, (one_line(card.title or card.id), "bold"), (f"  {card.extension}", "muted")], width))
        rows += ([GUTTER, ("┃", "accent"), *row] for row in markdown_rows(card.text.strip(), width - 3))
        offers = joined([(action.label, "accent")] for action in card.actions)
        hint = keys.hint("card", "to answer" if offers else "to read it all")
        rows.append(fit([*edge, *joined([offers, [(hint, "muted")]], ("   ", ""))], width))
    return rows
