"""Images in a prompt. The editor holds only their paths, so they survive the draft, the queue and the history."""

import base64
import hashlib
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from lull_runtime.messages import Image
from lull_runtime.system import files

_SUFFIX = r"\.(?:png|jpe?g|gif|webp|bmp)"
_IMAGE_PATH = re.compile(
    rf"""
    (?<![^\s(])                                 # at the start of a word
    (?P<at>@?)
    (?:
        (?P<quote>["']) (?P<quoted>[^"'\n]{{1,1000}}?{_SUFFIX}) (?P=quote)
    |
        (?P<escaped>(?:\\.|[^\s\\]){{1,1000}}?{_SUFFIX})   # with backslashes, as a dropped file is written
        (?![\w/]|\.\w)                          # and the name ends here
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_SEARCHED_LINE = 10_000


def save_image(image: bytes, data: Path, suffix: str = "png") -> str:
    """Save a pasted image in the data folder. Returns its path, quoted for a prompt."""
    path = data / "pasted" / f"{hashlib.sha256(image).hexdigest()[:16]}.{suffix}"
    files.write_whole(path, image, sync=False)
    return shlex.quote(str(path))


def as_editable_text(text: str, images: Sequence[Image], cwd: Path, data: Path) -> str:
    """Turn a message into text for the editor. Its images are saved and named, unless it names them already."""
    if not images or len(named_images(text, cwd)) >= len(images):
        return text
    words = [text]
    for image in images:
        suffix = image.mime_type.rpartition("/")[2]
        words.append(save_image(base64.b64decode(image.data), data, suffix))
    return " ".join(words).strip()


def named_images(text: str, cwd: Path) -> list[Path]:
    """Return the image files that a prompt names. A relative path counts only with @, as it may be merely mentioned."""
    if not re.search(_SUFFIX, text, re.IGNORECASE):
        return []
    paths: list[Path] = []
    for line in text.split("\n"):
        if len(line) >= _LONGEST_SEARCHED_LINE:
            continue
        for found in _IMAGE_PATH.finditer(line):
            name = found["quoted"] or re.sub(r"\\(.)", r"\1", found["escaped"])
            is_meant = found["at"] or name.startswith(("/", "~/"))
            path = cwd / os.path.expanduser(name)
            if is_meant and os.path.isfile(path):
                paths.append(path)
    return list(dict.fromkeys(paths))


def load_images(paths: list[Path], cwd: Path) -> list[Image]:
    """Read image files as the model needs them. It can take a while: use a thread."""
    from lull_runtime.tools.attachments import attach

    attachments = [attach(str(path), cwd) for path in paths]
    return [attachment for attachment in attachments if isinstance(attachment, Image)]
