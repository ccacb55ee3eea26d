"""A package that ships a skill: its `skills/` folder loads and unloads with it."""

from lull import ExtensionAPI


def setup(pi: ExtensionAPI) -> None:
    """There is nothing to register."""
