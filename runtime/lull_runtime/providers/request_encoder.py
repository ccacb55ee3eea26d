"""Encodes a request. A message is encoded once and keeps its bytes, so a long history costs little more than a join."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from lull_runtime.messages import AssistantMessage, Image, Json, Message, Text, ToolResultMessage, UserMessage
from lull_runtime.models import Request
from lull_runtime.providers.adaptations import Adaptations
from lull_runtime.providers.families import family, nearest_level
from lull_runtime.providers.model_server import ModelServer
from lull_runtime.system import plain_json

OWN_ID_PREFIX = "lull_"  # of the ids given to calls that came without one
Blocks = Sequence[Text | Image]
Role = Literal["user", "assistant", "tool"]

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_PORTABLE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)

# Keys in a message's memo.
_ENCODED = "wire"
_ENCODED_WITH_NEW_IDS = "wire with new ids"


@dataclass(slots=True)
class Piece:
    """One message as it goes on the wire."""

    role: Role
    data: bytes  # its JSON items with commas between them, and no brackets around them


class _CallId(NamedTuple):
    """The id of a call in the session, and the one that it is sent with."""

    stored: str
    sent: str


@dataclass(slots=True)
class _Encoded:
    """What a message's memo keeps of its encoding."""

    key: str  # names everything but call ids that changes the bytes
    piece: Piece
    call_ids: Sequence[_CallId] = ()  # of a reply
    sent_ids: frozenset[str] = frozenset()  # the same, to look up quickly
    answers: str = ""  # of a result: the id of its call, as sent
    images: Piece | None = None  # of a result that cannot hold its images


class RequestEncoder(ABC):
    """Builds the body of one request. A format's subclass says how each kind of message is written."""

    history_field = "messages"
    id_pattern = re.compile(r"[\w-]{1,40}", re.ASCII)  # the call ids that the API accepts
    needs_user_last = False
    result_role: Role = "tool"
    required_fields: tuple[str, ...] = ()  # those that only this API cannot do without

    def __init__(self, server: ModelServer, request: Request, adaptations: Adaptations) -> None:
        self.server = server
        self.model = request.model
        self.family = family(self.model.id)
        self.adaptations = adaptations
        if self.family.signs_history and server.api == "openai-chat":
            # Through a gateway, nothing tells the model to drop the thinking that a compaction has made void.
            void_until = max(adaptations.thinking_void_until, request.compacted_at)
            adaptations = replace(adaptations, thinking_void_until=void_until)
        self.request = replace(request, messages=adaptations.messages(request.messages))
        self.level = nearest_level(self.model, request.thinking)
        self.system = "\n\n".join(part for part in request.system if part.strip())
        route_limit = min(server.rules.max_output or 0, self.model.context_window // 4)
        self.max_output = self.within_limits(self.model.max_output or route_limit)
        self.replays_thinking = True

    def within_limits(self, tokens: int | None) -> int | None:
        """The lowest of `tokens`, the request's own output limit and those that the server has insisted on."""
        limits = (tokens, self.request.max_output, self.adaptations.most_output, self.adaptations.affordable_output)
        return min(filter(None, limits), default=None)

    def output_limit(self) -> int | None:
        """The output limit that is sent, if one is."""
        return self.max_output

    @abstractmethod
    def path(self) -> str:
        """Where the request goes, below the base URL."""

    @abstractmethod
    def envelope(self) -> Json:
        """The payload without its history."""

    @abstractmethod
    def user(self, blocks: Blocks) -> list[Json]:
        """The items for a message of the user."""

    @abstractmethod
    def assistant(self, message: AssistantMessage, ids: Sequence[str], same_model: bool) -> list[Json]:
        """The items for a reply whose calls are sent with `ids`. Signatures may go only to the `same_model`."""

    @abstractmethod
    def result(self, message: ToolResultMessage, blocks: Blocks, call_id: str) -> Json:
        """The item for a tool's result."""

    def holds_images(self, message: ToolResultMessage) -> bool:
        """Whether images can be part of this result. If not, they follow the step's last result."""
        return False

    def headers(self) -> dict[str, str]:
        """The headers that this request needs beyond the usual ones."""
        return {}

    def join(self, pieces: list[Piece]) -> list[bytes]:
        """Turn the pieces into the items of the history."""
        return [piece.data for piece in pieces]

    def sendable_id(self, call_id: str, same_model: bool) -> str | None:
        """The id as it can be sent, or None if it must be replaced."""
        return call_id if self.id_pattern.fullmatch(call_id) else None

    def replacement_id(self, digest: str) -> str:
        """Make an id that the API accepts from a hexadecimal digest."""
        return f"call_{digest[:24]}"

    def url(self) -> str:
        """Where the request goes."""
        path = self.server.rules.path
        if path is None:
            return self.server.url(self.path())
        return self.server.url(path.replace("{model}", quote(self.model.id, safe="@")))

    def all_headers(self) -> dict[str, str]:
        """The format's headers and the route's, without credentials."""
        headers = {"accept": "text/event-stream", **self.headers()}
        if self.server.rules.session_header and self.request.cache_key:
            headers[self.server.rules.session_header] = self.request.cache_key
        return headers

    def payload(self) -> Json:
        """The envelope as it is sent: with the route's and the user's fields, and without those that are refused."""
        rules = self.server.rules
        payload = self.envelope()
        if rules.session_field and self.request.cache_key:
            payload[rules.session_field] = self.request.cache_key
        payload = plain_json.overlaid(payload, rules.body)
        payload = plain_json.overlaid(payload, self.request.extra_body)
        return self.adaptations.fields({name: value for name, value in payload.items() if name not in rules.omit})

    def body(self) -> bytes:
        """The whole body of the request."""
        opening = to_json(self.payload() | {self.history_field: []}).removesuffix(b"]}")
        items = self.join(self.pieces()) or [b""]
        # Adding to the first and the last item spares a second copy of the whole history.
        items[0] = opening + items[0]
        items[-1] += b"]}"
        return b",".join(items)

    def pieces(self) -> list[Piece]:
        """Encode the history, reusing what earlier requests encoded. This loop runs over every message each step."""
        key = f"{self.server.api} {self.model.name} {self.model.images} {self.replays_thinking}"
        key += "".join(sorted(self.adaptations.quirks))
        pieces: list[Piece] = []
        images: list[Piece] = []  # of this step's results
        used_ids: set[str] = set()
        unanswered: list[_CallId] = []
        for message in self.request.messages:
            memo = message.memo
            encoded: _Encoded | None = memo.get(_ENCODED)
            if isinstance(message, ToolResultMessage):
                call_id = _take_sent_id(unanswered, message.call_id)
                if encoded is None or encoded.key != key or encoded.answers != call_id:
                    encoded = self._encode_result(key, message, call_id)
                    memo[_ENCODED] = encoded
                pieces.append(encoded.piece)
                if encoded.images:
                    images.append(encoded.images)
                continue
            if images:
                pieces += images
                images = []
            if isinstance(message, AssistantMessage):
                if encoded is None or encoded.key != key:
                    encoded = self._encode_reply(key, message, set())
                    memo[_ENCODED] = encoded
                if not used_ids.isdisjoint(encoded.sent_ids):  # some servers number the calls of every reply from zero
                    encoded = self._with_new_ids(key, message, used_ids)
                used_ids.update(encoded.sent_ids)
                unanswered = list(encoded.call_ids)
            elif encoded is None or encoded.key != key:
                encoded = _Encoded(key, self._user_piece(message))
                memo[_ENCODED] = encoded
            if encoded.piece.data:
                pieces.append(encoded.piece)
        pieces += images
        if self.needs_user_last and pieces and pieces[-1].role == "assistant":
            pieces.append(self._user_piece(UserMessage("Continue.")))
        return pieces

    def _user_piece(self, message: Message) -> Piece:
        blocks = self._sendable_blocks(message) or [Text("(empty message)")]
        return _piece("user", self.user(blocks))

    def _with_new_ids(self, key: str, message: AssistantMessage, used_ids: set[str]) -> _Encoded:
        key = f"{key} {len(used_ids)}"
        encoded: _Encoded | None = message.memo.get(_ENCODED_WITH_NEW_IDS)
        if encoded is None or encoded.key != key:
            encoded = self._encode_reply(key, message, used_ids)
            message.memo[_ENCODED_WITH_NEW_IDS] = encoded
        return encoded

    def _encode_reply(self, key: str, message: AssistantMessage, used_ids: set[str]) -> _Encoded:
        same_api = message.api == self.server.api
        same_model = same_api and message.provider == self.model.provider and message.model == self.model.id
        sent_ids: list[str] = []
        call_ids = []
        for call in message.calls:
            sent = self.sendable_id(call.id, same_model)
            salt = len(used_ids)
            while sent is None or sent in used_ids or sent in sent_ids:
                sent = self.replacement_id(_digest(call.id, salt))
                salt += 1
            sent_ids.append(sent)
            call_ids.append(_CallId(call.id, sent))
        piece = _piece("assistant", self.assistant(message, sent_ids, same_model))
        return _Encoded(key, piece, call_ids, frozenset(sent_ids))

    def _encode_result(self, key: str, message: ToolResultMessage, call_id: str) -> _Encoded:
        blocks = self._sendable_blocks(message)
        images = [block for block in blocks if isinstance(block, Image)]
        images_piece = None
        if images and not self.holds_images(message):
            images_piece = _piece("user", self.user([Text(f"Images from the {message.name} call:"), *images]))
            blocks = [block for block in blocks if isinstance(block, Text)] or [Text("(the image follows)")]
        item = self.result(message, blocks or [Text("(no output)")], call_id)
        return _Encoded(key, Piece(self.result_role, to_json(item)), answers=call_id, images=images_piece)

    def _sendable_blocks(self, message: Message) -> list[Text | Image]:
        """The message's blocks without blank text, and with a note in place of each image that cannot be sent."""
        blocks: list[Text | Image] = []
        for block in message.blocks:
            if isinstance(block, Image):
                blocks.append(self._image_or_note(block))
            elif block.text and not block.text.isspace():
                blocks.append(block)
        return blocks

    def _image_or_note(self, image: Image) -> Text | Image:
        from lull_runtime.system import images

        problem = images.problem(image) if self.model.images else "this model cannot see images"
        if problem:
            return Text(f"[Image left out: {problem}]")
        return image


def fix_surrogates(text: str) -> str:
    """Join the halves of surrogate pairs, and replace those that stand alone."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def to_json(value: object) -> bytes:
    """Encode a value as compact JSON that every server can parse."""
    try:
        return _encode(value).encode()
    except ValueError:  # half a surrogate pair, or NaN
        plain = json.loads(plain_json.to_line(value))
        return fix_surrogates(_encode(plain)).encode()


def parse_signature(signature: str | None) -> Any:
    """Return the JSON in a stored signature, or None if it holds none."""
    try:
        return json.loads(signature or "null")
    except (ValueError, TypeError, RecursionError):
        return None


def sendable_name(name: str) -> str:
    """Make a tool's name fit to send: a model can make up one that no API accepts back."""
    if _PORTABLE_NAME.fullmatch(name):
        return name
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed"


def data_url(image: Image) -> str:
    """Write an image as a `data:` URL."""
    return f"data:{image.mime_type};base64,{image.data}"


def has_image(blocks: Blocks) -> bool:
    """Whether any of the blocks is an image."""
    return any(isinstance(block, Image) for block in blocks)


def text_of(blocks: Blocks) -> str:
    """Join the text blocks into paragraphs."""
    return "\n\n".join(block.text for block in blocks if isinstance(block, Text))


def group_into_turns(pieces: Sequence[Piece], openings: dict[Role, bytes]) -> list[bytes]:
    """Wrap each run of pieces of one role in one object: its opening, the pieces, and `]}`."""
    turns = []
    for role, run in groupby(pieces, attrgetter("role")):
        items = b",".join([piece.data for piece in run])
        turns.append(b"%b%b]}" % (openings[role], items))
    return turns


def _piece(role: Role, items: list[Json]) -> Piece:
    without_brackets = to_json(items)[1:-1]
    return Piece(role, without_brackets)


def _digest(call_id: str, salt: int) -> str:
    import hashlib

    return hashlib.sha256(to_json([call_id, salt])).hexdigest()


def _take_sent_id(unanswered: list[_CallId], stored_id: str) -> str:
    """Take the call that a result answers off the list, and return the id that it was sent with."""
    for call in unanswered:
        if call.stored == stored_id:
            unanswered.remove(call)
            return call.sent
    return stored_id
