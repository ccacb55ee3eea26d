"""The terminal app, built on Textual.

It starts in two stages, so that the user can type at once. `launch` and `app` put a `View` on screen, with no session.
After the first paint, `startup` opens the session and joins it to the view with a `Connection`.
"""
