"""Makes images fit to send: whole, in a format that every provider takes, and not too large."""

import base64
import io
import re
import warnings
import zlib
from typing import TYPE_CHECKING

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.messages import Image
from lull_runtime.system import memory, units

if TYPE_CHECKING:
    import PIL.Image

_SENT = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SIDE = 2000  # the strictest provider's limit for a request with many images
_MAX_SIDE = 8000
_MAX_BASE64 = 5 * limits.MB
_MAX_PIXELS = 64_000_000
_TOO_MANY_PIXELS = f"the image has more than {_MAX_PIXELS // 1_000_000} million pixels; scale it down"
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = 1
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def sniff(head: bytes) -> str | None:
    """Return the MIME type of the image that starts with these bytes (32 are enough), or None.

    Every file that the model reads is asked this, so it does without Pillow, which is slow to import.
    """
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    # Text can start with these letters too, but does not go on with control bytes.
    if head.startswith((b"GIF87a", b"GIF89a")) and _CONTROL_BYTE.search(head[6:32]):
        return "image/gif"
    if head.startswith(b"RIFF") and head[8:15] == b"WEBPVP8":
        return "image/webp"
    if head.startswith(b"BM") and head[6:10] == bytes(4) and head[15:18] == bytes(3):
        return "image/bmp"
    return None


def load_image(data: bytes) -> Image:
    """Check the image and scale it down if it needs that. Raises LullError."""
    if len(data) > limits.IMAGE_BYTES:
        raise LullError(f"the image is larger than {units.size(limits.IMAGE_BYTES)}; scale it down")
    mime_type = sniff(data)
    if mime_type is None:
        raise LullError("not a PNG, JPEG, GIF, WebP or BMP image; convert it to one of those")
    if mime_type == "image/png":
        data = _without_damaged_extras(data)
    import PIL.Image

    try:
        with warnings.catch_warnings(action="ignore"):
            return _fit_to_send(data, mime_type)
    except LullError:
        raise
    except PIL.Image.DecompressionBombError:
        raise LullError(_TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise LullError("the image is damaged or cut short; save it again") from error


def problem(image: Image) -> str | None:
    """Return why providers would refuse the image, judged by its size and header alone, or None."""
    if len(image.data) > _MAX_BASE64:
        return f"it is larger than {units.size(_MAX_BASE64)}"
    try:
        data = base64.b64decode(image.data, validate=True)
    except ValueError:
        return "its data is not base64"
    actual = sniff(data)
    if actual not in _SENT:
        return "it is not a PNG, JPEG, GIF or WebP image"
    if actual != image.mime_type:
        return f"it is labelled {image.mime_type} but is {actual}"
    import PIL.Image

    try:
        with warnings.catch_warnings(action="ignore"):
            width, height = _open(data, image.mime_type).size
    except PIL.Image.DecompressionBombError:
        return f"it has too many pixels; each side must be 1 to {_MAX_SIDE}"
    except Exception:  # Pillow's decoders raise many kinds
        return "it is damaged or cut short"
    if max(width, height) > _MAX_SIDE:
        return f"it is {width}x{height} pixels; each side must be 1 to {_MAX_SIDE}"
    return None


def _without_damaged_extras(png: bytes) -> bytes:
    """Drop each optional chunk whose checksum is wrong. Viewers skip those, but Pillow refuses the whole image."""
    start = 8  # after the signature
    kept = [png[:start]]
    while start < len(png):
        # A chunk is four bytes each of length and type, its data, and four bytes of checksum.
        end = start + 12 + int.from_bytes(png[start : start + 4])
        chunk = png[start:end]
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start = end
        if not chunk[4:8].isalpha():  # these are no chunks any more
            break
    return b"".join(kept) + png[start:]


def as_png_or_jpeg(image: Image) -> Image | None:
    """Return the image in a format that every server with vision takes, or None if it cannot be read."""
    try:
        return _redraw(_open(base64.b64decode(image.data), image.mime_type), lossless=True)
    except Exception:  # Pillow's decoders raise many kinds
        return None


def _open(data: bytes, mime_type: str) -> "PIL.Image.Image":
    """Read the header. Only the decoder for `mime_type` gets to see the data."""
    import PIL.Image

    memory.return_large_blocks()
    return PIL.Image.open(io.BytesIO(data), formats=[mime_type.removeprefix("image/").upper()])


def _fit_to_send(data: bytes, mime_type: str) -> Image:
    picture = _open(data, mime_type)
    if picture.width * picture.height > _MAX_PIXELS:
        raise LullError(_TOO_MANY_PIXELS)
    is_small = max(picture.size) <= _SIDE and _is_few_bytes(data)
    picture.draft(None, (_SIDE, _SIDE))
    picture.load()
    is_animated = getattr(picture, "is_animated", False)
    is_upright = picture.getexif().get(_EXIF_ORIENTATION, _UPRIGHT) == _UPRIGHT
    if mime_type in _SENT and is_small and is_upright and not is_animated:
        return _image(data, mime_type)
    return _redraw(picture, lossless=mime_type != "image/jpeg")


def _redraw(source: "PIL.Image.Image", *, lossless: bool) -> Image:
    """Return the first frame, upright and scaled to fit: a PNG if wanted and small enough, else a JPEG."""
    import PIL.Image
    import PIL.ImageOps

    picture = PIL.ImageOps.exif_transpose(source)
    if picture.mode.startswith("I"):
        picture = picture.convert("I").point(lambda level: level / 256)  # 16-bit grey would clip to white
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((_SIDE, _SIDE))
    if lossless:
        png = _saved(picture, "PNG")
        if _is_few_bytes(png):
            return _image(png, "image/png")
    flat = PIL.Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    for quality in (85, 60, 30):
        jpeg = _saved(flat, "JPEG", quality=quality)
        if _is_few_bytes(jpeg):
            break
    return _image(jpeg, "image/jpeg")


def _saved(picture: "PIL.Image.Image", kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def _is_few_bytes(data: bytes) -> bool:
    base64_length = (len(data) + 2) // 3 * 4
    return base64_length <= _MAX_BASE64


def _image(data: bytes, mime_type: str) -> Image:
    return Image(base64.b64encode(data).decode(), mime_type)
