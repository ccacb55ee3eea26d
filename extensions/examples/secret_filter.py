"""Keeps access tokens out of every file that Lull writes and every request that it sends."""

import re

from lull import ExtensionAPI

TOKENS = re.compile(r"\b(AKIA[0-9A-Z]{16}|gh[pousr]_[A-Za-z0-9]{36,}|xox[abp]-[A-Za-z0-9-]{10,})")


def setup(pi: ExtensionAPI) -> None:
    """Register the redactor."""
    pi.register_redactor(lambda text: TOKENS.sub("[secret]", text))
