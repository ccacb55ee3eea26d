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
    """Join the blocks into one prompt. It is slow if there are images to scale.

    A link is only named: the model reads it with a tool, so that the permissions apply.
    """
    words: list[str] = []
    attached_files: list[str] = []
    images: list[Image] = []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
        elif isinstance(block, schema.ResourceContentBlock):
            words.append(_path_or_uri(block.uri))
        elif isinstance(block, schema.ImageContentBlock):
            images.append(_load_image(_from_base64(block.data, "an image"), "an image"))
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            name = _path_or_uri(block.resource.uri)
            words.append(name)
            content = _embedded_content(block.resource, name)
            if isinstance(content, Image):
                images.append(content)
            else:
                attached_files.append(f'<file name="{html.escape(name)}">\n{content}\n</file>')
        else:
            raise AdmissionError("Lull takes no audio; send text, images or resources")
    text = "\n\n".join([_join_words(words), *attached_files])
    return Prompt(text, images, literal=not _may_be_command(blocks))


def _may_be_command(blocks: Sequence[object]) -> bool:
    """What is attached is data: it is never a command, and never part of a shell command."""
    if not blocks or not isinstance(blocks[0], schema.TextContentBlock):
        return False
    typed = blocks[0].text
    if typed.startswith("!"):
        return len(blocks) == 1
    return bool(typed.strip())


def _join_words(words: list[str]) -> str:
    """Join the pieces, with a space wherever two of them would touch."""
    pieces: list[str] = []
    for word in words:
        if not word:
            continue
        if pieces and not pieces[-1][-1].isspace() and not word[0].isspace():
            pieces.append(" ")
        pieces.append(word)
    return "".join(pieces)


def _path_or_uri(uri: str) -> str:
    """The path of a local file, with its fragment. Any other URI stays as it is."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    path = unquote(parts.path)
    return f"{path}#{parts.fragment}" if parts.fragment else path


def _embedded_content(resource: schema.TextResourceContents | schema.BlobResourceContents, name: str) -> str | Image:
    if isinstance(resource, schema.TextResourceContents):
        return resource.text
    data = _from_base64(resource.blob, name)
    if sniff(data[:32]):
        return _load_image(data, name)
    encoding = detect(data)
    if encoding is None:
        raise AdmissionError(f"{name} is neither text nor an image; link to it instead")
    return encoding.read(data)


def _from_base64(encoded: str, name: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        raise AdmissionError(f"the data of {name} is not base64") from None


def _load_image(data: bytes, name: str) -> Image:
    try:
        return load_image(data)
    except LullError as error:
        raise AdmissionError(f"{name}: {error}") from None
