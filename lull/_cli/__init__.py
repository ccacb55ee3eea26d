"""The `lull` command: its flags, its subcommands (a file each) and the modes that run without the terminal app."""
