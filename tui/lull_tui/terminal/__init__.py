"""Everything that touches the real terminal: its descriptors and modes, its input, its title and its clipboard."""
