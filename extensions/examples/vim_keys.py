"""A normal mode for the prompt: Esc enters it; then h l w b 0 $ x u, and i a I A to type again."""

from lull import EditorBuffer, ExtensionAPI

ACTIONS = {
    "h": "cursor_left",
    "l": "cursor_right",
    "w": "word_right",
    "b": "word_left",
    "0": "line_start",
    "$": "line_end",
    "u": "undo",
}
BEFORE_INSERTING = {"i": None, "a": "cursor_right", "I": "line_start", "A": "line_end"}


def setup(pi: ExtensionAPI) -> None:
    """Take keys while the mode is normal."""
    normal = False

    def on_key(key: str, editor: EditorBuffer) -> bool:
        nonlocal normal
        if not normal and key == "escape":
            normal = True
        elif not normal or len(key) > 1:  # Enter, the arrows and the like keep their meaning
            return False
        elif key in ACTIONS:
            editor.act(ACTIONS[key])
        elif key == "x":
            editor.replace(editor.cursor, editor.cursor + 1, "")
        elif key in BEFORE_INSERTING:
            normal = False
            motion = BEFORE_INSERTING[key]
            if motion:
                editor.act(motion)
        pi.context.ui.set_status("mode", "NORMAL" if normal else None)
        return True

    pi.register_editor_keys(on_key)
