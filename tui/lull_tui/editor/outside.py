"""What reaches the editor from outside: the user's own editor program, and images."""

import asyncio
import base64
import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lull_runtime.errors import LullError, SetupError
from lull_runtime.messages import Image
from lull_runtime.system import files
from lull_tui.terminal.driver import TtyDriver

_IMAGE = r"\.(?:png|jpe?g|gif|webp|bmp)"
# A file named with @, or a full path as terminals write it when a file is dropped on them.
_IMAGE_PATH = re.compile(
    rf"""(?<![^\s(])(?:(@?)(["'])([^"'\n]{{1,1000}}?{_IMAGE})\2|(@?)((?:\\.|[^\s\\]){{1,1000}}?{_IMAGE})(?![\w/]|\.\w))""",
    re.I,
)


async def edit_file(path: Path, driver: TtyDriver) -> None:
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR") or next(filter(shutil.which, ("nano", "vi")), None)
    if not chosen:
        raise SetupError("no editor program was found; set $EDITOR")
    with driver.lend() as terminal:
        # The variable holds a shell command, as it does for git; the path stays an argument.
        process = await asyncio.create_subprocess_exec(
            "/bin/sh", "-c", f'{chosen} "$@"', "sh", path, stdin=0, stdout=terminal, stderr=terminal
        )
        try:
            status = await process.wait()
        finally:
            if process.returncode is None:  # the app is ending, and the shell is about to get the terminal
                process.terminate()
    if status:
        cause = (
            "was not found; set $EDITOR" if status == 127 else f"exited with status {status}, so nothing was taken over"
        )
        raise LullError(f'the editor "{chosen}" {cause}')


async def edit_text(text: str, driver: TtyDriver) -> str:
    with tempfile.TemporaryDirectory(prefix="lull-") as folder:
        path = Path(folder, "prompt.md")
        path.write_bytes(text.encode("utf-8", "replace"))
        await edit_file(path, driver)
        edited = files.read_text(path)
    return edited if text.endswith("\n") else edited.removesuffix("\n")


def keep_image(image: bytes, data: Path, suffix: str = "png") -> str:
    """Save a pasted image and give the words that name it, so it outlives a crash, the queue and the history."""
    path = data / "pasted" / f"{hashlib.sha256(image).hexdigest()[:16]}.{suffix}"
    files.write_whole(path, image, sync=False)
    return shlex.quote(str(path))


def with_images(text: str, images: Sequence[Image], cwd: Path, data: Path) -> str:
    """A message as text for the editor, naming its images if it does not already."""
    if not images or len(named_images(text, cwd)) >= len(images):
        return text
    names = (keep_image(base64.b64decode(image.data), data, Path(image.mime_type).name) for image in images)
    return " ".join([text, *names]).strip()


def named_images(text: str, cwd: Path) -> list[Path]:
    """The image files that a prompt names. A relative path counts only with @, as it may be merely mentioned."""
    paths: dict[Path, None] = {}
    for line in text.split("\n") if re.search(_IMAGE, text, re.I) else ():
        for found in _IMAGE_PATH.finditer(line) if len(line) < 10_000 else ():
            name = found[3] or re.sub(r"\\(.)", r"\1", found[5])
            if (found[1] or found[4] or name.startswith(("/", "~/"))) and os.path.isfile(
                path := cwd / os.path.expanduser(name)
            ):
                paths[path] = None
    return list(paths)


def load_images(paths: list[Path], cwd: Path) -> list[Image]:
    from lull_runtime.tools.attachments import attach

    return [image for path in paths if isinstance(image := attach(str(path), cwd), Image)]
