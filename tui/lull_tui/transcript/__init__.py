"""The conversation on screen: one widget that lays out and draws only what is visible.

Each step has its module. `history` turns stored entries and live events into items (a prompt, an answer, a tool
call). An item builds `blocks`, each of which wraps itself into the rows of `layout`. `viewport` picks the rows that
are on screen, `strips` gives them their colours, and `widget` hands them to Textual.

Nothing is imported here, because the app's first paint needs only `palette`.
"""
