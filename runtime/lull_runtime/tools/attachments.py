"""Turns `@FILE` on the command line into part of a prompt."""

import html
from collections.abc import Callable
from pathlib import Path

from lull_runtime import limits
from lull_runtime.errors import LullError, SetupError
from lull_runtime.messages import Image
from lull_runtime.system import units
from lull_runtime.system.decoding import damage_notice
from lull_runtime.system.encodings import detect
from lull_runtime.system.images import load_image, sniff
from lull_runtime.system.safe_text import escape_name
from lull_runtime.system.user_files import open_regular
from lull_runtime.tools.paths import resolve_path, shown


def attach(path_text: str, cwd: Path, on_notice: Callable[[str], object] | None = None) -> str | Image:
    """Return a text file wrapped with its name, or an image. Raises LullError for anything else.

    Text is decoded as the `read` tool does it. `on_notice` is told if some of it may have come out wrong.
    """
    path = resolve_path(cwd, path_text)
    name = escape_name(path_text)
    try:
        with open_regular(path, name) as file:
            data = file.read(max(limits.IMAGE_BYTES, limits.PROMPT_CHARS) + 1)
    except LullError as error:
        raise SetupError(str(error)) from error
    if sniff(data):
        try:
            return load_image(data)
        except LullError as error:
            raise SetupError(f"{name}: {error}") from error
    encoding = detect(data)
    if encoding is None:
        raise SetupError(f"{name}: neither text nor an image; name it in the prompt instead")
    if len(data) > limits.PROMPT_CHARS:
        raise SetupError(f"{name}: larger than {units.size(limits.PROMPT_CHARS)}; name it in the prompt instead")
    if on_notice and not encoding.fits(data):
        on_notice(damage_notice(name))
    text = encoding.read(data).replace("\r\n", "\n").removesuffix("\n")
    return f'<file name="{html.escape(shown(path, cwd))}">\n{text}\n</file>'
