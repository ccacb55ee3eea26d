"""Turns the content blocks of a client's prompt into text and images."""

import base64
import html
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from acp import schema
from lull._prompt import Prompt
from lull_runtime.errors import AdmissionError, LullError
from lull_runtime.messages import Image
from lull_runtime.system.encodings import detect
from lull_runtime.system.images import load_image, sniff


def read_prompt(blocks: Sequence[object]) -> Prompt:
    """Blocks while it scales images. A link is only named: the model reads it with a tool, under the permissions."""
    words: list[str] = []
    attached: list[str] = []
    images: list[Image] = []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
        elif isinstance(block, schema.ResourceContentBlock):
            words.append(_place(block.uri))
        elif isinstance(block, schema.ImageContentBlock):
            images.append(_image(_bytes(block.data, "an image"), "an image"))
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            words.append(name := _place(block.resource.uri))
            if isinstance(held := _held(block.resource, name), Image):
                images.append(held)
            else:
                attached.append(f'<file name="{html.escape(name)}">\n{held}\n</file>')
        else:
            raise AdmissionError("Lull takes no audio; send text, images or resources")
    pieces: list[str] = []
    for word in filter(None, words):
        pieces += [" ", word] if pieces and not (pieces[-1][-1].isspace() or word[0].isspace()) else [word]
    text = "\n\n".join(["".join(pieces), *attached])
    # What is attached is data: it is never a command, and never part of a shell command.
    first = blocks[0].text if blocks and isinstance(blocks[0], schema.TextContentBlock) else ""
    return Prompt(text, images, literal=not first.strip() or (first.startswith("!") and len(blocks) > 1))


def _place(uri: str) -> str:
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _held(resource: schema.TextResourceContents | schema.BlobResourceContents, name: str) -> str | Image:
    if isinstance(resource, schema.TextResourceContents):
        return resource.text
    if sniff((data := _bytes(resource.blob, name))[:32]):
        return _image(data, name)
    if (encoding := detect(data)) is None:
        raise AdmissionError(f"{name} is neither text nor an image; link to it instead")
    return encoding.read(data)


def _bytes(encoded: str, name: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        raise AdmissionError(f"the data of {name} is not base64") from None


def _image(data: bytes, name: str) -> Image:
    try:
        return load_image(data)
    except LullError as error:
        raise AdmissionError(f"{name}: {error}") from None
