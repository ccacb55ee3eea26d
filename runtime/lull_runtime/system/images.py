"""Makes images fit to send: whole, in a format that every provider takes, and not too large."""

import base64
import io
import struct
import warnings
from typing import TYPE_CHECKING

from lull_runtime import limits
from lull_runtime.errors import LullError
from lull_runtime.messages import Image

if TYPE_CHECKING:
    import PIL.Image

_SENT = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SIDE = 2000  # the strictest provider's limit for a request with many images
_MAX_SIDE = 8000
_MAX_BASE64 = 5 * limits.MB
_MAX_PIXELS = 64_000_000


def sniff(head: bytes) -> str | None:
    """The MIME type of the image that starts with these bytes (32 are enough), or None."""
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    # Text can start with these letters too, but does not go on with control bytes.
    if head.startswith((b"GIF87a", b"GIF89a")) and any(byte < 9 or 13 < byte < 32 for byte in head[6:32]):
        return "image/gif"
    if head.startswith(b"RIFF") and head[8:15] == b"WEBPVP8":
        return "image/webp"
    if head.startswith(b"BM") and head[6:10] == bytes(4) and head[15:18] == bytes(3):
        return "image/bmp"
    return None


def load_image(data: bytes) -> Image:
    """Check the image and scale it down if it needs that. Raises LullError."""
    if len(data) > limits.IMAGE_BYTES:
        raise LullError(f"the image is larger than {limits.IMAGE_BYTES // limits.MB} MB; scale it down")
    if (mime_type := sniff(data[:32])) is None:
        raise LullError("not a PNG, JPEG, GIF, WebP or BMP image; convert it to one of those")
    import PIL.Image

    too_large = LullError(f"the image has more than {_MAX_PIXELS // 1_000_000} million pixels; scale it down")
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = PIL.Image.open(io.BytesIO(data), formats=[mime_type.removeprefix("image/").upper()])
            if picture.width * picture.height > _MAX_PIXELS:
                raise too_large
            as_is = mime_type in _SENT and max(picture.size) <= _SIDE and _small(data)
            picture.draft(None, (_SIDE, _SIDE))
            picture.load()
            if not as_is or getattr(picture, "is_animated", False) or picture.getexif().get(0x0112, 1) != 1:
                data, mime_type = _shrink(picture, lossless=mime_type != "image/jpeg")
    except LullError:
        raise
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise LullError("the image is damaged or cut short; save it again") from error
    return Image(base64.b64encode(data).decode(), mime_type)


def problem(image: Image) -> str | None:
    """Why providers would refuse the image, judged by its size and header alone."""
    if len(image.data) > _MAX_BASE64:
        return f"it is larger than {_MAX_BASE64 // limits.MB} MB"
    try:
        head = base64.b64decode(image.data[:400_000], validate=True)
    except ValueError:
        return "its data is not base64"
    if len(image.data) % 4 or (actual := sniff(head[:32])) not in _SENT:
        return "it is not a PNG, JPEG, GIF or WebP image"
    if actual != image.mime_type:
        return f"it is labelled {image.mime_type} but is {actual}"
    try:
        size = _dimensions(head, image.mime_type)
    except (struct.error, IndexError):
        return "it is cut short" if len(image.data) <= 400_000 else None
    if not 0 < min(size) <= max(size) <= _MAX_SIDE:
        return f"it is {size[0]}x{size[1]} pixels; each side must be 1 to {_MAX_SIDE}"
    return None


def _small(data: bytes) -> bool:
    return (len(data) + 2) // 3 * 4 <= _MAX_BASE64


def _shrink(source: "PIL.Image.Image", *, lossless: bool) -> tuple[bytes, str]:
    import PIL.Image
    import PIL.ImageOps

    picture = PIL.ImageOps.exif_transpose(source)
    if picture.mode.startswith("I"):
        picture = picture.convert("I").point(lambda level: level / 256)  # 16-bit grey would clip to white
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((_SIDE, _SIDE))
    if lossless:
        picture.save(png := io.BytesIO(), "PNG")
        if _small(png.getvalue()):
            return png.getvalue(), "image/png"
    flat = PIL.Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    for quality in (85, 60, 30):
        flat.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        if _small(jpeg.getvalue()):
            break
    return jpeg.getvalue(), "image/jpeg"


def _dimensions(head: bytes, mime_type: str) -> tuple[int, ...]:
    if mime_type == "image/png":
        return struct.unpack_from(">II", head, 16)
    if mime_type == "image/gif":
        return struct.unpack_from("<HH", head, 6)
    if mime_type == "image/jpeg":
        at = 2
        while (marker := head[at + 1]) not in range(0xC0, 0xD0) or marker in (0xC4, 0xC8, 0xCC):
            at += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", head, at + 2)[0]
        return struct.unpack_from(">HH", head, at + 5)[::-1]
    if head[15:16] == b"X":
        return tuple(int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", head, 24))
    if head[15:16] == b"L":
        (bits,) = struct.unpack_from("<I", head, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", head, 26))
