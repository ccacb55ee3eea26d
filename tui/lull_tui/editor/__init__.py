"""The prompt editor: its text, completion and images, and the draft and history that it keeps on disk."""
