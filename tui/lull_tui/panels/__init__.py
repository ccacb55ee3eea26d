"""What takes the editor's place for a moment: dialogs and pickers."""
