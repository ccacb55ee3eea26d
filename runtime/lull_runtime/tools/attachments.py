"""Turns `@FILE` on the command line into part of a prompt."""

import html
from pathlib import Path

from lull_runtime import limits
from lull_runtime.errors import LullError, SetupError
from lull_runtime.messages import Image
from lull_runtime.system.encodings import detect
from lull_runtime.system.images import load_image, sniff
from lull_runtime.system.user_files import open_regular
from lull_runtime.tools.paths import printable, resolve_path, shown


def attach(path_text: str, cwd: Path) -> str | Image:
    """A text file wrapped with its name, or an image. Raises LullError for anything else."""
    path = resolve_path(cwd, path_text)
    name = printable(path_text)
    try:
        with open_regular(path, name) as file:
            data = file.read(max(limits.IMAGE_BYTES, limits.PROMPT_CHARS) + 1)
    except LullError as error:
        raise SetupError(str(error)) from error
    if sniff(data[:32]):
        try:
            return load_image(data)
        except LullError as error:
            raise SetupError(f"{name}: {error}") from error
    if (encoding := detect(data)) is None:
        raise SetupError(f"{name}: neither text nor an image; name it in the prompt instead")
    if len(data) > limits.PROMPT_CHARS:
        raise SetupError(f"{name}: larger than {limits.PROMPT_CHARS // limits.MB} MB; name it in the prompt instead")
    text = encoding.read(data).replace("\r\n", "\n").removesuffix("\n")
    return f'<file name="{html.escape(shown(path, cwd))}">\n{text}\n</file>'
