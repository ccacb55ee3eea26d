"""Dialogs and pickers, and the input area in which they take the editor's place."""
