"""What the screen is built from: rows of styled text, wrapping, lists, and the widgets around the editor.

The transcript, the editor and the panels all use this package, and it uses none of them.
"""
