"""What the user configures: settings, credentials, instructions, skills and prompt templates."""
