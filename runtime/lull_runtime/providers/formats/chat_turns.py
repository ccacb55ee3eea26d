"""Arranges Chat Completions messages for the chat templates that insist on turns that alternate."""

import json

from lull_runtime.messages import Json
from lull_runtime.providers.request_encoder import Piece, to_json

_AFTER_RESULTS = Piece("assistant", b'{"role":"assistant","content":"I have the results."}')
_GO_ON = Piece("user", b'{"role":"user","content":"Continue."}')


def alternating(pieces: list[Piece]) -> list[Piece]:
    """Merge the user's neighbouring messages, and fill in a turn wherever one is missing."""
    turns: list[Piece] = []
    for piece in pieces:
        previous = turns[-1].role if turns else None
        if piece.role == "user" and previous == "user":
            turns[-1] = _merged(turns[-1], piece)
            continue
        if piece.role == "user" and previous == "tool":
            turns.append(_AFTER_RESULTS)
        elif piece.role == "assistant" and previous in (None, "assistant"):
            turns.append(_GO_ON)
        turns.append(piece)
    if turns and turns[-1].role == "assistant":
        turns.append(_GO_ON)
    return turns


def _merged(first: Piece, second: Piece) -> Piece:
    contents = [json.loads(piece.data)["content"] for piece in (first, second)]
    if all(isinstance(content, str) for content in contents):
        return Piece("user", to_json({"role": "user", "content": "\n\n".join(contents)}))
    parts: list[Json] = []
    for content in contents:
        parts += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return Piece("user", to_json({"role": "user", "content": parts}))
