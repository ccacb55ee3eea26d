"""The parts of the main screen around the transcript and the editor."""
