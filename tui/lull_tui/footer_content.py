"""Works out what the footer says about a session: its folder, model, usage, cost and extensions' statuses."""

from dataclasses import replace

from lull_extensions.session import Session
from lull_runtime.agent.activity import Activity
from lull_runtime.providers.families import nearest_level
from lull_runtime.system import units
from lull_runtime.system.git import read_head
from lull_runtime.system.paths import project_root
from lull_tui.extension_content import styled_line
from lull_tui.widgets.footer import FooterInfo
from lull_tui.widgets.rows import Row, excerpt, joined

_LONGEST_FOLDER = 28
_LONGEST_BADGE = 24


def footer_facts(session: Session, activity: str, way_out: str) -> FooterInfo:
    """Return the footer's content. `activity` is what the session is busy with, and `way_out` the key to stop it."""
    model = session.model
    items = [item for item in session.ui_items() if item.visible]
    badges = [_badge(item.text) for item in items if item.kind == "badge"]
    statuses = [text for _, text in session.styled_statuses()]
    statuses += [item.text for item in items if item.kind == "status"]
    level = ""
    if model and model.thinking:
        level = nearest_level(model, session.thinking)
    return FooterInfo(
        place=[(_place(session), "muted")],
        model=[(model.id, "")] if model else [("no model", "warning")],
        level=[(level, "muted")],
        figures=_usage_and_cost(session) if model else [],
        badges=joined(badges, (" ", "")),
        items=[styled_line(text, "muted") for text in statuses if str(text).strip()],
        waiting=activity,
        way_out=way_out,
    )


def activity_words(session: Session, activity: Activity) -> str:
    """Return the activity's text, in which a tool that has a label is called as the transcript calls it."""
    if not activity.calls:
        return activity.text
    names = []
    for call in activity.calls:
        tool = session.tool(call.name)
        if tool and tool.label != tool.name:
            # A label such as "Output of" needs its subject.
            names.append(excerpt(f"{tool.label} {tool.subject(call.arguments)}"))
        else:
            names.append(call.name)
    return replace(activity, name=", ".join(dict.fromkeys(names))).text


def _badge(text: str) -> Row:
    return [(f" {excerpt(text, _LONGEST_BADGE)} ", "accent reverse bold")]


def _place(session: Session) -> str:
    """Return the folder, its git branch and the session's name."""
    place = units.short_path(session.cwd)
    if len(place) > _LONGEST_FOLDER:
        place = f"…/{session.cwd.name}"
    head = read_head(project_root(session.cwd))
    if head and (head.branch or head.detached_at):
        place += f" ({head.branch or head.detached_at[:7]})"
    if session.name:
        place += f" · {session.name}"
    return excerpt(place)


def _usage_and_cost(session: Session) -> Row:
    usage = session.context_usage()
    totals = session.totals()
    share = f"{usage.percent:.0f}% of {units.tokens(usage.window)}"
    # With no price known at all, as for a local model, there is nothing to say. /session says that it is unknown.
    cost = units.cost(totals.cost, totals.unpriced) if totals.cost or totals.requests > totals.unpriced else ""
    return joined([[(share, _usage_style(usage.percent))], [(cost, "muted")]])


def _usage_style(percent: float) -> str:
    if percent >= 90:
        return "error bold"
    if percent >= 70:
        return "warning"
    return "muted"
