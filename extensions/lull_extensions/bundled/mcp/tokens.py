"""Keeps OAuth tokens out of everything that Lull stores or sends to a model."""

from lull import ExtensionAPI

HIDDEN_TOKEN = "[hidden]"
_MIN_LENGTH = 8  # anything shorter could be an ordinary word


class TokenRedactor:
    """Hides the tokens that it has been told of. It costs nothing until there is one."""

    def __init__(self, pi: ExtensionAPI) -> None:
        self._pi = pi
        self._tokens: list[str] = []

    def add(self, token: str) -> None:
        """Hide this token from now on."""
        if len(token) < _MIN_LENGTH or token in self._tokens:
            return
        if not self._tokens:
            self._pi.register_redactor(self._redact)
        self._tokens = sorted([*self._tokens, token], key=len, reverse=True)  # one may be the start of another

    def _redact(self, text: str) -> str:
        for token in self._tokens:
            text = text.replace(token, HIDDEN_TOKEN)
        return text
