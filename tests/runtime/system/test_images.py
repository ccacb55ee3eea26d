import base64
import io
import os
import struct
import zlib

import PIL.Image
import pytest

from lull_runtime.errors import LullError
from lull_runtime.messages import Image
from lull_runtime.system.images import load_image, problem
from lull_runtime.tools.attachments import attach


def picture(kind, size=(40, 20), mode="RGB", **options):
    PIL.Image.new(mode, size).save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def size_of(image):
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).size


@pytest.mark.parametrize(
    ("kind", "options"),
    [("PNG", {}), ("JPEG", {}), ("GIF", {}), ("WEBP", {}), ("WEBP", {"lossless": True}), ("WEBP", {"mode": "RGBA"})],
)
def test_a_small_image_goes_as_it_is_and_a_large_one_is_scaled(kind, options):
    small, large = picture(kind, **options), picture(kind, (9000, 90), **options)
    assert load_image(small) == Image(base64.b64encode(small).decode(), f"image/{kind.lower()}")
    assert problem(load_image(small)) is None
    assert "9000x90" in problem(Image(base64.b64encode(large).decode(), f"image/{kind.lower()}"))
    assert size_of(load_image(large)) == (2000, 20)


def test_a_photo_is_turned_upright_and_a_bitmap_converted():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert size_of(load_image(picture("JPEG", exif=exif))) == (20, 40)
    assert load_image(picture("BMP")).mime_type == "image/png"


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_decompression_bomb_is_refused_by_its_header(side):
    png = picture("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(LullError, match="million pixels"):
        load_image(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def test_broken_images_are_named():
    with pytest.raises(LullError, match="damaged"):
        load_image(picture("PNG", (400, 400))[:100])
    assert "base64" in problem(Image("not base64!", "image/png"))
    assert "but is image/png" in problem(Image(base64.b64encode(picture("PNG")).decode(), "image/jpeg"))


def test_attachments(project):
    (project / "a&b.txt").write_bytes("café\r\n".encode("utf-16"))
    (project / "shot").write_bytes(picture("PNG"))
    (project / "binary").write_bytes(bytes(9))
    os.mkfifo(project / "pipe")
    assert attach("a&b.txt", project) == '<file name="a&amp;b.txt">\ncafé\n</file>'
    assert attach("shot", project).mime_type == "image/png"
    for name in ("binary", "pipe", "missing", ".git"):
        with pytest.raises(LullError, match=name):
            attach(name, project)


def test_a_png_with_a_bad_checksum_in_an_optional_chunk_is_sent_without_that_chunk():
    whole = picture("PNG")
    header_end = 33
    damaged = whole[:header_end] + struct.pack(">I", 3) + b"tEXta\0b" + b"oops" + whole[header_end:]

    assert base64.b64decode(load_image(damaged).data) == whole
