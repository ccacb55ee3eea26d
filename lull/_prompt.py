"""A prompt that a front end has put together from several parts."""

from typing import TYPE_CHECKING

from lull_runtime.immutable import immutable

if TYPE_CHECKING:
    from lull_runtime.messages import Image


@immutable
class Prompt:
    """The arguments for `Session.submit`."""

    text: str
    images: "list[Image]"
    literal: bool  # it goes to the model even if it looks like a /command or a !command
