"""Encodes a request. A message is encoded once and keeps its bytes, so a long history costs little more than a join."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from lull_runtime.messages import AssistantMessage, Image, Json, Message, Text, ToolResultMessage, UserMessage
from lull_runtime.models import Request
from lull_runtime.providers.presets import family, nearest_level
from lull_runtime.providers.server import Server
from lull_runtime.system import plain_json

OWN_ID_PREFIX = "lull_"  # of the ids given to calls that came without one
Blocks = Sequence[Text | Image]
Piece = tuple[str, bytes]  # "user", "assistant" or "tool", and that message's items with commas between them

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_PORTABLE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace those that stand alone."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def to_json(value: object) -> bytes:
    try:
        return _encode(value).encode()
    except ValueError:  # half a surrogate pair, or NaN
        return mend(_encode(json.loads(plain_json.to_line(value)))).encode()


def parsed(signature: str | None) -> Any:
    """The JSON in a stored signature, or None."""
    try:
        return json.loads(signature or "null")
    except (ValueError, TypeError, RecursionError):
        return None


def tool_name(name: str) -> str:
    """A model can make up a name that no API accepts back."""
    return name if _PORTABLE_NAME.fullmatch(name) else re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed"


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def text_of(blocks: Blocks) -> str:
    return "\n\n".join(block.text for block in blocks if isinstance(block, Text))


def turns(pieces: Sequence[Piece], openings: dict[str, bytes]) -> list[bytes]:
    """Wrap each run of pieces of one role in one object: its opening, the pieces, and `]}`."""
    grouped = groupby(pieces, itemgetter(0))
    return [b"%b%b]}" % (openings[role], b",".join([data for _, data in run])) for role, run in grouped]


class Encoder(ABC):
    history_field = "messages"
    id_pattern = re.compile(r"[\w-]{1,40}", re.ASCII)
    needs_user_last = False

    def __init__(self, server: Server, request: Request) -> None:
        self.server, self.request, self.model = server, request, request.model
        self.family = family(self.model.id)
        self.level = nearest_level(self.model, request.thinking)
        self.system = "\n\n".join(part for part in request.system if part.strip())
        self.max_output = min(filter(None, (request.max_output, self.model.max_output)), default=None)
        self.replays_thinking = True

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def envelope(self) -> Json:
        """The payload without its history."""

    @abstractmethod
    def user(self, blocks: Blocks) -> list[Json]: ...

    @abstractmethod
    def assistant(self, message: AssistantMessage, ids: Sequence[str], own: bool) -> list[Json]:
        """`ids` are those of its calls on the wire. Signatures may be sent only if it is this model's `own`."""

    @abstractmethod
    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json: ...

    def holds_images(self, message: ToolResultMessage) -> bool:
        """Whether images can be part of this result. If not, they follow the step's last result."""
        return False

    def headers(self) -> dict[str, str]:
        return {}

    def join(self, pieces: list[Piece]) -> list[bytes]:
        return [data for _, data in pieces]

    def keep_id(self, call_id: str, own: bool) -> str | None:
        """The id as it can be sent, or None if it needs a stand-in."""
        return call_id if self.id_pattern.fullmatch(call_id) else None

    def stand_in(self, digest: str) -> str:
        return f"call_{digest[:24]}"

    def body(self) -> bytes:
        opening = b'%b,"%b":[' % (to_json(self.envelope())[:-1], self.history_field.encode())
        items = self.join(self.pieces()) or [b""]
        items[0] = opening + items[0]
        items[-1] += b"]}"
        return b",".join(items)

    def pieces(self) -> list[Piece]:
        # Whatever changes the bytes of a message is in the key or, for call ids, stored beside it.
        key = f"{self.server.api} {self.model.name} {self.model.images} {self.replays_thinking}"
        pieces: list[Piece] = []
        images: list[Piece] = []
        used: set[str] = set()
        waiting: list[tuple[str, str]] = []
        for message in self.request.messages:
            memo = message.memo
            kept = memo.get("wire")
            if isinstance(message, ToolResultMessage):
                call_id = _answer(waiting, message.call_id)
                if kept is None or kept[0] != key or kept[2] != call_id:
                    piece, moved = self._result(message, call_id)
                    kept = memo["wire"] = (key, piece, call_id, moved)
                pieces.append(kept[1])
                if kept[3]:
                    images.append(kept[3])
                continue
            if images:
                pieces += images
                images = []
            if isinstance(message, AssistantMessage):
                if kept is None or kept[0] != key:
                    kept = memo["wire"] = (key, *self._assistant(message, set()))
                if not used.isdisjoint(kept[2]):  # some servers number the calls of every reply from zero
                    if (again := memo.get("wire again")) is None or again[0] != (key, len(used)):
                        again = memo["wire again"] = ((key, len(used)), *self._assistant(message, used))
                    kept = again
                used.update(kept[2])
                waiting = list(kept[3])
            elif kept is None or kept[0] != key:
                kept = memo["wire"] = (key, self._user(message))
            if kept[1][1]:
                pieces.append(kept[1])
        pieces += images
        if self.needs_user_last and pieces and pieces[-1][0] == "assistant":
            pieces.append(self._user(UserMessage("Continue.")))
        return pieces

    def _user(self, message: Message) -> Piece:
        return "user", to_json(self.user(self._sendable(message) or [Text("(empty message)")]))[1:-1]

    def _assistant(self, message: AssistantMessage, used: set[str]) -> tuple[Piece, list[str], list[tuple[str, str]]]:
        own = (message.api, message.provider, message.model) == (self.server.api, self.model.provider, self.model.id)
        stored, ids = [call.id for call in message.calls], list[str]()
        for call_id in stored:
            sent, salt = self.keep_id(call_id, own), len(used)
            while sent is None or sent in used or sent in ids:
                import hashlib

                sent, salt = self.stand_in(hashlib.sha256(to_json([call_id, salt])).hexdigest()), salt + 1
            ids.append(sent)
        piece = "assistant", to_json(self.assistant(message, ids, own))[1:-1]
        return piece, ids, list(zip(stored, ids, strict=True))

    def _result(self, message: ToolResultMessage, call_id: str) -> tuple[Piece, Piece | None]:
        blocks, moved = self._sendable(message), None
        images = [block for block in blocks if isinstance(block, Image)]
        if images and not self.holds_images(message):
            moved = "user", to_json(self.user([Text(f"Images from the {message.name} call:"), *images]))[1:-1]
            blocks = [block for block in blocks if isinstance(block, Text)] or [Text("(the image follows)")]
        return ("tool", to_json(self.result(message, blocks or [Text("(no output)")], call_id))), moved

    def _sendable(self, message: Message) -> list[Text | Image]:
        blocks: list[Text | Image] = []
        for block in message.blocks:
            if isinstance(block, Image):
                from lull_runtime.system import images

                problem = images.problem(block) if self.model.images else "this model cannot see images"
                blocks.append(Text(f"[Image left out: {problem}]") if problem else block)
            elif block.text and not block.text.isspace():
                blocks.append(block)
        return blocks


def _answer(waiting: list[tuple[str, str]], call_id: str) -> str:
    for position, (stored, sent) in enumerate(waiting):
        if stored == call_id:
            del waiting[position]
            return sent
    return call_id
